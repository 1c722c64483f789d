"""The expert of `peg_in_hole`.

Both arms turn to face each other and line up, keeping the peg's tip clear until they have.
"""

from __future__ import annotations

from skill_marshal_core.arrays import Array, namespace
from skill_marshal_core.tasks.experts.script import Script
from skill_marshal_core.tasks.geometry import axis, cross, dot, norm

HOLE_CENTRE = 0.11
"""Metres along the plate's x axis. robosuite measures `d` from a point 1 cm short of it."""
STAND_OFF = 0.24
"""Metres from the peg's middle to the hole while they are not lined up. The peg's tip is at 0.13."""


def act(seen: dict[str, Array], error: Array) -> Array:
    xp = namespace(error)
    along, normal = axis(seen["peg_quat"], 2), axis(seen["hole_quat"], 2)
    gap = seen["peg_to_hole"] + HOLE_CENTRE * axis(seen["hole_quat"], 0) + error
    turn = cross(along, normal)
    depth = dot(gap, along)[:, None]
    across = gap - depth * along
    misfit = (norm(across) + 0.1 * norm(turn))[:, None]
    stand_off = xp.clip((misfit - 0.01) * 10, 0.0, STAND_OFF)
    clear = xp.clip(1 + (depth - stand_off + 0.08) / 0.06, 0.0, 1.0)
    move = clear * across + along * (depth - stand_off)
    hand = xp.concatenate([6 * move, 0.4 * turn], axis=1)
    return xp.concatenate([_in_base(hand, 1.0), _in_base(-hand, -1.0)], axis=1)


def _in_base(world: Array, side: float) -> Array:
    """Turns a move and a turn (n, 6) from the world's frame to an arm's base frame.

    The bases face each other, a quarter turn either way from the world's x axis.
    """
    x, y, z, rx, ry, rz = (world[:, column] for column in range(6))
    return namespace(world).stack([side * y, -side * x, z, side * ry, -side * rx, rz], axis=1)


SCRIPT = Script(act, sloppy=0.04)
