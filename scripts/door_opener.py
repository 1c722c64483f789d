"""robosuite's Door as a user would write it, and a script that opens it, for `check_gpu.py`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from skill_marshal_core.arrays import Array, as_float, constant, namespace
from skill_marshal_core.tasks.driver import Turn
from skill_marshal_core.tasks.experts.hand import MOVE_GAIN, opening
from skill_marshal_core.tasks.geometry import axis, cross, norm
from skill_marshal_core.tasks.spec import Task

DOOR = {
    "name": "door",
    "environment": "Door",
    "robots": ["Panda"],
    "horizon": 120,
    "success": "any",
    "goal": "hinge_qpos > 0.3",
}
_UNLATCHED = 1.2
"""Radians of the lever."""


@dataclass(frozen=True)
class DoorOpener:
    """Takes the lever from the front, turns it down and pulls."""

    task: Task

    def start(self, seeds: np.ndarray, like: Array) -> DoorOpener:
        return self

    def act(self, features: Array, active: Array) -> Turn:
        xp, seen = namespace(features), self.task.layout.split(features)
        gap, lever, hand = seen["handle_pos"] - seen["robot0_eef_pos"], seen["handle_qpos"], seen["robot0_eef_quat"]
        outward = xp.zeros_like(gap) + constant((0.0, 1.0, 0.0), gap)
        down = xp.concatenate([-xp.sin(lever), xp.zeros_like(lever), -xp.cos(lever)], axis=1)
        turn = -cross(axis(hand, 2), outward) - cross(axis(hand, 1), down)
        misfit = norm(gap * (1 - outward)) + 0.05 * norm(turn)
        nearing = gap + xp.clip(3 * (misfit - 0.02), 0.0, 0.1)[:, None] * outward
        close = (norm(gap) < 0.015) | ((norm(gap) < 0.05) & (opening(seen) < 0.07) & (abs(gap[:, 1]) < 0.03))
        pulling = as_float((lever > _UNLATCHED) | (seen["hinge_qpos"] > 0.05), gap)
        move = xp.where((close & (opening(seen) < 0.05))[:, None], gap + 0.04 * (down + pulling * outward), nearing)
        actions = xp.concatenate([MOVE_GAIN * move, turn, 2 * as_float(close, gap)[:, None] - 1], axis=1)
        never = xp.zeros_like(active)
        return Turn(xp.clip(actions, -1.0, 1.0), never, never, xp.zeros_like(active, dtype=xp.int64))
