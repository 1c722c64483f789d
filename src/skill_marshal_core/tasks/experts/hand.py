"""The moves that the one-armed experts share: come down on an object, carry it, and let go.

Nothing here remembers a stage. The object's place and the fingers' opening tell which move is due.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from skill_marshal_core.arrays import Array, as_float, constant, namespace
from skill_marshal_core.tasks.geometry import axis, cross, norm

MOVE_GAIN, TURN_GAIN = 30.0, 3.0
"""Action for each metre and each radian still to go."""
LEVER = 0.04
"""Metres of misfit that one radian of turn counts for."""
WIDEST = 0.08
"""Metres between open fingers."""


class Funnel(NamedTuple):
    """A way down onto a point from above, in metres.

    Attributes:
        throat: The misfit within which the hand goes all the way down.
        slope: The height that it keeps for each further metre of misfit.
        rim: The most height that it keeps, at which it travels.
    """

    throat: float
    slope: float
    rim: float | Array


class Grasp(NamedTuple):
    """The action that takes an object, whether the hand already holds it, and the way from the hand to its grip."""

    action: Array
    held: Array
    gap: Array


def heading(quaternion: Array) -> Array:
    """The angle (n,) of a body's x axis about the vertical. The fingers close across the hand's."""
    forward = axis(quaternion, 0)
    return namespace(forward).arctan2(forward[:, 1], forward[:, 0])


def shortest(turn: Array, period: float | Array) -> Array:
    """The smallest turn that does what `turn` does, for a shape that repeats every `period` radians."""
    return turn - period * namespace(turn).round(turn / period)


def turn_beside(seen: dict[str, Array], quaternion: Array, obstacle: Array, period: float | Array) -> Array:
    """The turn (n,) to the pair of an object's faces that keeps the fingers away from the direction `obstacle`."""
    away = namespace(obstacle).arctan2(obstacle[:, 1], obstacle[:, 0])
    wanted = away + shortest(heading(quaternion) - away, period)
    return shortest(wanted - heading(seen["robot0_eef_quat"]), math.pi)


def misfit(gap: Array, turn: Array) -> Array:
    return norm(gap[:, :2]) + LEVER * abs(turn)


def descend(gap: Array, turn: Array, funnel: Funnel) -> Array:
    """The move (n, 3) that closes `gap` by way of `funnel`. Below the funnel's wall, it climbs first."""
    xp = namespace(gap)
    height = xp.clip((misfit(gap, turn) - funnel.throat) * funnel.slope, 0.0, None)
    rise = gap[:, 2] + height - xp.clip(height - funnel.rim, 0.0, None)
    clear = xp.clip((0.05 - rise) / 0.03, 0.0, 1.0)
    across = gap[:, :2] / xp.clip(MOVE_GAIN * xp.amax(abs(gap[:, :2]), axis=1), 1.0, None)[:, None]
    return xp.concatenate([clear[:, None] * across, rise[:, None]], axis=1)


def command(seen: dict[str, Array], move: Array, turn: Array, close: Array) -> Array:
    """The action (n, 7) for a move, a turn about the vertical and the fingers. The hand points down."""
    xp, down = namespace(move), constant((0.0, 0.0, -1.0), move)
    rotation = cross(axis(seen["robot0_eef_quat"], 2), down) - turn[:, None] * down
    return xp.concatenate([MOVE_GAIN * move, TURN_GAIN * rotation, 2 * as_float(close, move)[:, None] - 1], axis=1)


def opening(seen: dict[str, Array]) -> Array:
    """The distance (n,) between the fingers, in metres."""
    return seen["robot0_gripper_qpos"][:, 0] - seen["robot0_gripper_qpos"][:, 1]


def grasp(seen: dict[str, Array], grip: Array, turn: Array, width: float | Array, funnel: Funnel) -> Grasp:
    """Takes hold of an object at the point `grip`.

    Args:
        turn: Radians that the hand must still turn.
        width: The most that the object measures between the fingers.
    """
    xp, gap = namespace(grip), grip - seen["robot0_eef_pos"]
    speed = abs(seen["robot0_gripper_qvel"][:, 0] - seen["robot0_gripper_qvel"][:, 1])
    pinching = (opening(seen) < width + 0.006) & (norm(gap) < 0.03)
    # Fingers that have begun to close go on, though the hand drifts.
    slack = 0.004 + 0.5 * (WIDEST - opening(seen))
    around = (misfit(gap, turn) < funnel.throat + slack) & (abs(gap[:, 2]) < 0.012)
    close = (around | pinching) & (opening(seen) > 0.01)
    move = xp.where(close[:, None], gap, descend(gap, turn, funnel))
    return Grasp(command(seen, move, turn, close), close & pinching & (speed < 0.03), gap)


def deliver(
    seen: dict[str, Array], taking: Grasp, gap: Array, turn: Array, funnel: Funnel, drop: float = 0.008
) -> Array:
    """The action that takes an object, carries it across `gap` and lets go `drop` metres short of the bottom."""
    xp = namespace(gap)
    carrying = command(seen, descend(gap, turn, funnel), turn, taking.held)
    sunk = xp.clip(gap[:, 2], 0.0, None)
    there = (norm(gap[:, :2]) < funnel.throat + 0.004 + 0.5 * sunk) & (gap[:, 2] > -drop)
    return xp.where(there[:, None], let_go(seen, taking), xp.where(taking.held[:, None], carrying, taking.action))


def let_go(seen: dict[str, Array], taking: Grasp) -> Array:
    """The action that opens the fingers, and then rises to 1.05 m. Left unsteered, the hand would drift sideways."""
    hand = seen["robot0_eef_pos"]
    xp, still = namespace(hand), namespace(hand).zeros_like(hand[:, 2])
    rise = xp.where(opening(seen) > 0.065, 1.05 - hand[:, 2], still)
    return command(seen, xp.stack([taking.gap[:, 0], taking.gap[:, 1], rise], axis=1), still, still)
