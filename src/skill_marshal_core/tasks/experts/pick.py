"""Turn to the cube's nearest pair of faces, come down on it, and lift."""

from __future__ import annotations

import math

from skill_marshal_core.arrays import Array, constant, namespace
from skill_marshal_core.tasks.experts.hand import Funnel, command, grasp, heading, shortest
from skill_marshal_core.tasks.experts.script import Script

WIDTH = 0.044
"""The largest cube that robosuite draws."""
ONTO_CUBE = Funnel(throat=0.01, slope=3.0, rim=0.08)


def take_cube(seen: dict[str, Array], position: Array, quaternion: Array) -> tuple[Array, Array]:
    turn = shortest(heading(quaternion) - heading(seen["robot0_eef_quat"]), math.pi / 2)
    return grasp(seen, position, turn, WIDTH, ONTO_CUBE)


def act(seen: dict[str, Array], error: Array) -> Array:
    xp = namespace(error)
    taking, held = take_cube(seen, seen["cube_pos"] + error * constant((1.0, 1.0, 0.0), error), seen["cube_quat"])
    up = (0.95 - seen["robot0_eef_pos"][:, 2:]) * constant((0.0, 0.0, 1.0), error)
    return xp.where(held[:, None], command(seen, up, xp.zeros_like(up[:, 0]), held), taking)


SCRIPT = Script(act, sloppy=0.02)
