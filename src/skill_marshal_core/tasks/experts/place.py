"""The expert of `place` and `pick_place_multi`.

Carry each object over the bins' walls to its quarter, the tallest first, and let it drop.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from skill_marshal_core.arrays import Array, as_float, constant, namespace
from skill_marshal_core.tasks.experts.hand import (
    TURN_GAIN,
    Funnel,
    deliver,
    grasp,
    heading,
    let_go,
    opening,
    turn_beside,
)
from skill_marshal_core.tasks.experts.script import Script
from skill_marshal_core.tasks.geometry import norm

FIRST_BIN, FIRST_BIN_HALF = (0.1, -0.25), (0.19, 0.24)
BASE, REACH = (-0.5, -0.1), 0.85
"""Where the arm stands, and how far from there it can carry an object."""
UPRIGHT_REACH = 0.7
"""Beyond this the hand leans outward, or the elbow would lock straight."""


class Item(NamedTuple):
    """How one object is handled, in metres.

    Attributes:
        grip: How far above its centre it is held.
        period: Radians between the headings that suit the fingers.
        reach: The height above the grip at which the empty hand travels.
        carry: The height of its centre on the way.
        release: The height of its centre when it is let go.
        x, y: Where it is let go.
    """

    name: str
    grip: float
    width: float
    period: float
    reach: float
    carry: float
    release: float
    x: float
    y: float


CEREAL = Item("Cereal", grip=0.05, width=0.03, period=math.pi, reach=0.07, carry=1.08, release=0.93, x=0.0, y=0.4)
MILK = Item("Milk", grip=0.045, width=0.04, period=math.pi / 2, reach=0.09, carry=1.0, release=0.92, x=0.0, y=0.15)
CAN = Item("Can", grip=0.02, width=0.05, period=math.pi / 2, reach=0.12, carry=0.98, release=0.92, x=0.17, y=0.37)
BREAD = Item("Bread", grip=0.014, width=0.048, period=math.pi / 2, reach=0.14, carry=0.96, release=0.92, x=0.19, y=0.15)


def act(items: tuple[Item, ...], seen: dict[str, Array], error: Array) -> Array:
    position, quaternion, table, pending = _next_item(items, seen)
    return _move(
        seen, position, turn_beside(seen, quaternion, _nearest_wall(position), table[:, 2]), table, pending, error
    )


def act_blind(item: Item, seen: dict[str, Array], error: Array) -> Array:
    """The expert's action, in the simpler form that networks are taught.

    Ignores the item's heading, which a network learns badly, and lets the closing fingers square it up.
    """
    xp, position = namespace(error), seen[f"{item.name}_pos"]
    room = _room(position)
    beside = xp.clip((0.09 - room[:, 1]) / 0.03, 0.0, 1.0) * xp.clip(0.5 + (room[:, 0] - room[:, 1]) / 0.06, 0.0, 1.0)
    turn = math.pi / 2 * beside - heading(seen["robot0_eef_quat"])
    return _move(seen, position, turn, _numbers(item, position), _waiting(item, seen), error)


def _move(seen: dict[str, Array], position: Array, turn: Array, table: Array, pending: Array, error: Array) -> Array:
    xp = namespace(error)
    grip, width, _, reach, carry, release = (table[:, column] for column in range(6))
    point = position + grip[:, None] * constant((0.0, 0.0, 1.0), error)
    taking = grasp(seen, point, turn, width, Funnel(0.008, 4.0, reach))
    outward = table[:, 6:] + error[:, :2] - constant(BASE, error)
    aim = constant(BASE, error) + outward / xp.clip(norm(outward) / REACH, 1.0, None)[:, None]
    gap = xp.concatenate([aim, release[:, None]], axis=1) - position
    # Turning back on the way keeps the wrist off its limits.
    unwind = -heading(seen["robot0_eef_quat"])
    action = deliver(seen, taking, gap, unwind, Funnel(0.025, 3.0, carry - release))
    return xp.where(pending[:, None], action, let_go(seen, taking)) + _lean(seen["robot0_eef_pos"])


def _room(position: Array) -> Array:
    """Metres (n, 2) to the first bin's nearer wall, along x and along y."""
    return constant(FIRST_BIN_HALF, position) - abs(position[:, :2] - constant(FIRST_BIN, position))


def _nearest_wall(position: Array) -> Array:
    """The world's x or y axis, whichever leads to a wall of the first bin sooner."""
    room = _room(position)
    return as_float(room == namespace(room).amin(room, axis=1)[:, None], room)


def _lean(hand: Array) -> Array:
    """What to add to an action to tip the hand away from the base, over the far side of the second bin."""
    xp, outward = namespace(hand), hand[:, :2] - constant(BASE, hand)
    angle = xp.where(hand[:, 1] > 0, xp.clip(4 * (norm(outward) - UPRIGHT_REACH), 0.0, None), 0.0)
    (x, y), still = (TURN_GAIN * angle / norm(outward) * outward.T), xp.zeros_like(angle)
    return xp.stack([still, still, still, y, -x, still, still], axis=1)


def _next_item(items: tuple[Item, ...], seen: dict[str, Array]) -> tuple[Array, Array, Array, Array]:
    """The first item not yet left in the second bin: its pose, its numbers and target, and whether there is one."""
    hand = seen["robot0_eef_pos"]
    xp = namespace(hand)
    chosen: Array = None
    pending = xp.zeros_like(hand[:, 0] > 0)
    for item in reversed(items):
        waiting = _waiting(item, seen)
        row = xp.concatenate([seen[f"{item.name}_pos"], seen[f"{item.name}_quat"], _numbers(item, hand)], axis=1)
        chosen, pending = row if chosen is None else xp.where(waiting[:, None], row, chosen), pending | waiting
    return chosen[:, :3], chosen[:, 3:7], chosen[:, 7:], pending


def _waiting(item: Item, seen: dict[str, Array]) -> Array:
    position = seen[f"{item.name}_pos"]
    in_hand = (norm(position - seen["robot0_eef_pos"]) < item.grip + 0.03) & (opening(seen) < item.width + 0.012)
    return (position[:, 1] < 0.02) | in_hand


def _numbers(item: Item, like: Array) -> Array:
    return namespace(like).broadcast_to(constant(item[1:], like), (len(like), 8))


# Held by its corners, a box measures more between the fingers.
_LESSONS = {
    "cereal": functools.partial(act, (CEREAL,)),
    "milk": functools.partial(act_blind, MILK._replace(width=0.054)),
    "can": functools.partial(act_blind, CAN),
    "bread": functools.partial(act_blind, BREAD._replace(width=0.058)),
}
CAN_SCRIPT = Script(functools.partial(act, (CAN,)), sloppy=0.075, lessons={"*": _LESSONS["can"]})
MULTI_SCRIPT = Script(functools.partial(act, (CEREAL, MILK, CAN, BREAD)), sloppy=0.045, lessons=_LESSONS)
