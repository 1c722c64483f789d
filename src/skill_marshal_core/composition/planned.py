"""The phases that need no network: a straight move of the hand, opening or closing the gripper, and waiting."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable

import numpy as np

from skill_marshal_core.arrays import Array, constant, namespace, place
from skill_marshal_core.composition.holding import hold_action
from skill_marshal_core.composition.phase import Move, Phase
from skill_marshal_core.tasks import geometry
from skill_marshal_core.tasks.formulas import compile_formula
from skill_marshal_core.tasks.predicates import features_read
from skill_marshal_core.tasks.spec import Task

_GAIN = 1.5
"""The controller covers only a part of each step, so a move asks for more than is left."""
_ARRIVED_RADIANS = 0.05


class PlannedStep:
    """Gives a planned phase's actions. `start` makes the one that serves a batch of episodes.

    Attributes:
        features_read: The features that a robot must supply for it.
    """

    def __init__(self, task: Task, phase: Phase) -> None:
        """Raises `ValueError` if the task's actions cannot do it, or a formula does not compile."""
        still = hold_action(task, phase)
        if still is None or np.isnan(still).any():
            raise ValueError("it needs a 'hold' of numbers: the action that keeps this task's robot still")
        self._move, self.features_read = phase.move, set[str]()
        if phase.move or phase.gripper:
            self._first, has_gripper = _arm_of(task, phase.arm)
        if phase.gripper:
            if not has_gripper:
                raise ValueError("the arm has no gripper")
            still[self._first + 6] = 1.0 if phase.gripper == "close" else -1.0
        self._still = tuple(still.tolist())
        if phase.move:
            self._prepare(task, phase.move, f"robot{phase.arm}_eef")
        self._entering: Array
        self._goal: Array

    def _prepare(self, task: Task, move: Move, hand: str) -> None:
        if move.base_yaw is None and len(task.robots) > 1 and task.controller.frame == "base":
            raise ValueError(
                "with several robots a move needs 'base_yaw', the degrees by which that arm's base is turned"
            )
        half = math.radians(move.base_yaw or 0) / 2 if task.controller.frame == "base" else 0.0
        self._to_base, self._scales = (0.0, 0.0, -math.sin(half), math.cos(half)), task.controller.action_scale

        def formula(text: str, size: int) -> Callable[[Array], Array]:
            term, found = compile_formula(text, task.layout)
            if found != size:
                raise ValueError(f"'{text}' has {found} values, not {size}")
            self.features_read |= (read := features_read(text, task.layout))
            with np.errstate(all="ignore"):
                length = 1.0 if read else geometry.norm(term(np.zeros((1, task.layout.width))))[0]
            if not np.isfinite(length) or (size == 4 and not length):
                raise ValueError(f"'{text}' is no {'rotation' if size == 4 else 'position'}")
            return term

        self._wanted, self._measured = [formula(move.to, 3)], [formula(f"{hand}_pos", 3)]
        if move.orientation is not None:
            self._wanted.append(formula(move.orientation, 4))
            self._measured.append(formula(f"{hand}_quat", 4))

    def start(self, count: int, like: Array) -> PlannedStep:
        run = copy.copy(self)
        run._goal = place(np.zeros((count, 7 if self._move and self._move.orientation is not None else 3)), like)
        return run

    def forget(self, rows: Array) -> None:
        """Has the `rows` that are true work out their goal anew at the `act` that follows."""
        self._entering = rows

    def act(self, features: Array, rows: Array, actions: Array) -> None:
        """Writes the actions of the `rows` that are true."""
        xp = namespace(features)
        chosen = xp.zeros_like(actions) + constant(self._still, actions)
        if self._move:
            with np.errstate(all="ignore"):
                goal = xp.concatenate([term(features) for term in self._wanted], axis=1)
                self._goal = xp.where((rows & self._entering)[:, None], goal, self._goal)
                for number, way in enumerate(self._ways(features)):
                    asked = geometry.rotate(constant(self._to_base, way), way) * (_GAIN / self._scales[number])
                    excess = xp.clip(xp.amax(abs(asked), axis=1) / self._move.pace, 1.0, None)
                    chosen[:, self._first + 3 * number : self._first + 3 * number + 3] = asked / excess[:, None]
        actions[:] = xp.where(rows[:, None], chosen, actions)

    def arrived(self, features: Array) -> Array:
        """Whether each hand is at the goal that it last took."""
        assert self._move
        with np.errstate(all="ignore"):
            shift, *turn = map(geometry.norm, self._ways(features))
        return (shift < self._move.within) & (turn[0] < _ARRIVED_RADIANS if turn else True)

    def _ways(self, features: Array) -> list[Array]:
        """The shift to the goal, and if it has an orientation the turn, as a vector of about that many radians."""
        ways = [self._goal[:, :3] - self._measured[0](features)]
        for measure in self._measured[1:]:
            wanted = self._goal[:, 3:] / geometry.norm(self._goal[:, 3:])[:, None]
            ways.append(2 * geometry.positive(geometry.multiply(wanted, geometry.conjugate(measure(features))))[:, :3])
        return ways


def _arm_of(task: Task, arm: int) -> tuple[int, bool]:
    """Where an arm's part of an action starts, and whether it ends with a gripper's value."""
    control, count = task.controller, len(task.robots)
    if control.type != "OSC_POSE" or control.action_options or task.action_size not in (6 * count, 7 * count):
        raise ValueError("'move' and 'gripper' need the plain OSC_POSE controller, and robots that have one arm each")
    if arm >= count:
        raise ValueError(f"'arm' is {arm}, but the task's robots are numbered 0 to {count - 1}")
    return arm * task.action_size // count, task.action_size == 7 * count
