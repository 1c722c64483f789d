"""The action that keeps a robot still in a planned phase, or while a skill with a delay makes its first plan."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from skill_marshal_core.composition.phase import Phase
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.tasks.spec import Task

if TYPE_CHECKING:
    from skill_marshal_core.composition.spec import Composition

_MOVING_BY_STEPS = ("OSC_POSE", "OSC_POSITION", "IK_POSE", "JOINT_POSITION", "JOINT_VELOCITY")
_GRIPPING_BY_SIGN = {"Baxter", "IIWA", "Jaco", "Kinova3", "Panda", "Sawyer", "UR5e", "XArm7"}
"""The robots whose usual gripper takes an action's sign as the way to move, and keeps its grip on a zero."""


def hold_action(task: Task, phase: Phase) -> np.ndarray | None:
    """The phase's `hold` or else the task's usual one, with NaN for `last`. None if neither says."""
    control = task.controller
    if phase.hold:
        return np.array([np.nan if value == "last" else value for value in phase.hold], float)
    if not task.robots or control.type not in _MOVING_BY_STEPS or "composite" in control.action_options:
        return None
    if control.action_options.get("input_type") == "absolute":
        return np.full(task.action_size, np.nan)
    own_gripper = "gripper" in control.action_options or task.options.get("gripper_types") not in (None, "default")
    if control.unit_actions and _GRIPPING_BY_SIGN.issuperset(task.robots) and not own_gripper:
        return np.zeros(task.action_size)
    return None


def check_holds(composition: Composition, skill: str) -> None:
    """Refuses a skill that has a delay, if it would take over from another phase with no way to keep still."""
    for phase in composition.phases[composition.repeat == 1 and not composition.jumps :]:
        if phase.skill == skill and hold_action(composition.task, phase) is None:
            raise MarshalError(
                Code.CONTRACT_MISMATCH,
                f"'{skill}' has a delay, so phase '{phase.name}' of '{composition.name}' needs a 'hold': the action "
                "that keeps the robot still until the first plan comes, with a number or 'last' for each value",
            )
