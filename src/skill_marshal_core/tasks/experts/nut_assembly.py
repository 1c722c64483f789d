"""The expert of `nut_assembly`.

Take the nut by its handle, turn the handle to the side, and thread the nut onto the peg.
"""

from __future__ import annotations

import math

from skill_marshal_core.arrays import Array, constant, namespace
from skill_marshal_core.tasks.experts.hand import Funnel, deliver, grasp, heading, shortest
from skill_marshal_core.tasks.experts.script import Script
from skill_marshal_core.tasks.geometry import norm, rotate
from skill_marshal_core.tasks.rules.nut_assembly import NutAssembly

HANDLE, HANDLE_WIDTH = (0.054, 0.0, 0.002), 0.032
AIM, DROP = (*NutAssembly.targets[0], 0.925), 0.015
"""The nut is let go at 0.94 m, where all of it is below the peg's top."""
THREADED = 0.957
"""A nut that rests on the peg's top is at 0.96 m."""
ONTO_HANDLE = Funnel(throat=0.008, slope=3.0, rim=0.08)
ONTO_PEG = Funnel(throat=0.004, slope=20.0, rim=0.065)


def act(seen: dict[str, Array], error: Array) -> Array:
    xp, position, quaternion = namespace(error), seen["SquareNut_pos"], seen["SquareNut_quat"]
    handle = position + rotate(quaternion, constant(HANDLE, error))
    facing = shortest(heading(quaternion) - heading(seen["robot0_eef_quat"]), math.pi)
    taking = grasp(seen, handle, facing, HANDLE_WIDTH, ONTO_HANDLE)
    gap = constant(AIM, error) + error * constant((1.0, 1.0, 0.0), error) - position
    # A handle that points away from the robot is at the edge of its reach.
    turn = shortest(math.pi / 2 - heading(quaternion), math.pi)
    # Once the peg is in the nut it does the guiding, wherever the aim was.
    threaded = (position[:, 2] < THREADED) & (norm(position[:, :2] - constant(AIM[:2], error)) < 0.015)
    gap = xp.where(threaded[:, None], gap * constant((0.0, 0.0, 1.0), error), gap)
    return deliver(seen, taking, gap, xp.where(threaded, 0.0, turn), ONTO_PEG, DROP)


SCRIPT = Script(act, sloppy=0.017)
