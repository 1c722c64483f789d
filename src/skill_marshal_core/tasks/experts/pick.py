"""The expert of `pick`. Turn to the cube's nearest pair of faces, come down on it, and lift."""

from __future__ import annotations

import math

from skill_marshal_core.arrays import Array, constant, namespace
from skill_marshal_core.tasks.experts.hand import Funnel, command, grasp, heading, shortest
from skill_marshal_core.tasks.experts.script import Script

WIDTH = 0.044
"""The largest cube that robosuite draws."""
ONTO_CUBE = Funnel(throat=0.01, slope=3.0, rim=0.08)


def act(seen: dict[str, Array], error: Array) -> Array:
    xp = namespace(error)
    grip = seen["cube_pos"] + error * constant((1.0, 1.0, 0.0), error)
    turn = shortest(heading(seen["cube_quat"]) - heading(seen["robot0_eef_quat"]), math.pi / 2)
    taking, held, _ = grasp(seen, grip, turn, WIDTH, ONTO_CUBE)
    up = (0.95 - seen["robot0_eef_pos"][:, 2:]) * constant((0.0, 0.0, 1.0), error)
    return xp.where(held[:, None], command(seen, up, xp.zeros_like(up[:, 0]), held), taking)


SCRIPT = Script(act, sloppy=0.02)
