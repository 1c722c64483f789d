"""The expert of `stack`. Take cube A with the fingers clear of cube B, square it up over B, and let go just above."""

from __future__ import annotations

import math

from skill_marshal_core.arrays import Array, constant, namespace
from skill_marshal_core.tasks.experts.hand import Funnel, deliver, grasp, heading, shortest, turn_beside
from skill_marshal_core.tasks.experts.pick import ONTO_CUBE, WIDTH
from skill_marshal_core.tasks.experts.script import Script
from skill_marshal_core.tasks.geometry import norm

ABOVE_B = (0.0, 0.0, 0.047)
"""Metres between the cubes' centres at release. They touch at 0.045."""
CORNER_TO_CORNER = 0.057
ONTO_B = Funnel(throat=0.008, slope=3.0, rim=0.045)


def act(seen: dict[str, Array], error: Array) -> Array:
    facing = turn_beside(seen, seen["cubeA_quat"], seen["cubeA_to_cubeB"], math.pi / 2)
    taking = grasp(seen, seen["cubeA_pos"], facing, WIDTH, ONTO_CUBE)
    gap = seen["cubeA_to_cubeB"] + constant(ABOVE_B, error) + error * constant((1.0, 1.0, 0.0), error)
    turn = shortest(heading(seen["cubeB_quat"]) - heading(seen["cubeA_quat"]), math.pi / 2)
    return deliver(seen, taking, gap, turn, ONTO_B)


def act_blind(seen: dict[str, Array], error: Array) -> Array:
    """The expert's action, in the simpler form that networks are taught.

    Ignores the cubes' headings, which a network learns badly, and lets the closing fingers square cube A up.
    """
    xp, to_b = namespace(error), seen["cubeB_pos"] - seen["cubeA_pos"]
    crowded = xp.clip((0.11 - norm(to_b[:, :2])) / 0.03, 0.0, 1.0)
    facing = crowded * shortest(xp.arctan2(to_b[:, 1], to_b[:, 0]) - heading(seen["robot0_eef_quat"]), math.pi)
    # Once cube A is in the air, cube B is no obstacle.
    facing = facing * xp.clip((0.84 - seen["cubeA_pos"][:, 2]) / 0.01, 0.0, 1.0)
    taking = grasp(seen, seen["cubeA_pos"], facing, CORNER_TO_CORNER, ONTO_CUBE._replace(throat=0.015))
    return deliver(seen, taking, to_b + constant(ABOVE_B, error), xp.zeros_like(facing), ONTO_B)


SCRIPT = Script(act, sloppy=0.035, lessons={"*": act_blind})
