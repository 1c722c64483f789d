"""robosuite's TwoArmPegInHole: one arm holds a peg, the other a plate with a hole."""

from __future__ import annotations

from skill_marshal_core.arrays import Array, as_float
from skill_marshal_core.tasks.geometry import axis, cross, dot, norm
from skill_marshal_core.tasks.rules.base import Reading, Rules, State, nearness

HOLE_OFFSET = 0.1
"""Metres along the plate's x axis from its origin to the point that robosuite calls the hole."""


class PegInHole(Rules):
    """The batched rules of `peg_in_hole`.

    `t` is the distance to the hole along the peg, `d` the distance across it, `angle` a cosine.
    """

    task = "peg_in_hole"
    robots = ("Panda", "Panda")

    def judge(self, state: State, robot: dict[str, Array]) -> Reading:
        (hole, hole_quat), (peg, peg_quat) = self.pose(state, "hole_main"), self.pose(state, "peg_main")
        along = axis(peg_quat, 2)
        gap = hole + HOLE_OFFSET * axis(hole_quat, 0) - peg
        t, d, cosine = dot(gap, along), norm(cross(along, gap)), abs(dot(axis(hole_quat, 2), along))
        success = (d < 0.06) & (t >= -0.12) & (t <= 0.14) & (cosine > 0.95)
        shaping = nearness(norm(hole - peg), 1.0) + nearness(d, 1.0) + nearness(abs(t), 1.0) + cosine
        features = {
            "hole_pos": hole,
            "hole_quat": hole_quat,
            "peg_to_hole": hole - peg,
            "peg_quat": peg_quat,
            "angle": cosine[:, None],
            "t": t[:, None],
            "d": d[:, None],
        }
        return Reading(features, (as_float(success, t) + shaping) / 5, success)
