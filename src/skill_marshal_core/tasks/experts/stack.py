"""Take cube A with the fingers clear of cube B, square it up over B, and let go just above."""

from __future__ import annotations

import math

from skill_marshal_core.arrays import Array, constant
from skill_marshal_core.tasks.experts.hand import Funnel, deliver, grasp, heading, shortest, turn_beside
from skill_marshal_core.tasks.experts.pick import ONTO_CUBE, WIDTH
from skill_marshal_core.tasks.experts.script import Script

ABOVE_B = (0.0, 0.0, 0.047)
"""Metres between the cubes' centres at release. They touch at 0.045."""
ONTO_B = Funnel(throat=0.008, slope=3.0, rim=0.045)


def act(seen: dict[str, Array], error: Array) -> Array:
    facing = turn_beside(seen, seen["cubeA_quat"], seen["cubeA_to_cubeB"], math.pi / 2)
    taking = grasp(seen, seen["cubeA_pos"], facing, WIDTH, ONTO_CUBE)
    gap = seen["cubeA_to_cubeB"] + constant(ABOVE_B, error) + error * constant((1.0, 1.0, 0.0), error)
    turn = shortest(heading(seen["cubeB_quat"]) - heading(seen["cubeA_quat"]), math.pi / 2)
    return deliver(seen, taking, gap, turn, ONTO_B)


SCRIPT = Script(act, sloppy=0.035)
