"""robosuite's PickPlace, with four objects or the can alone: put each in its quarter of the second bin."""

from __future__ import annotations

from typing import ClassVar

from skill_marshal_core.arrays import Array, namespace
from skill_marshal_core.tasks.rules.transport import LIFT, Transport

BIN_X, BIN_Y, BIN_Z = 0.1, 0.28, 0.8
HALF_X, HALF_Y = 0.39 / 4, 0.49 / 4
"""Half the size of one quarter of the bin, in metres."""


class PickPlaceMulti(Transport):
    task = "pick_place_multi"
    objects: ClassVar[tuple[str, ...]] = ("Milk", "Bread", "Cereal", "Can")
    targets = tuple((BIN_X + x, BIN_Y + y) for y in (-HALF_Y, HALF_Y) for x in (-HALF_X, HALF_X))
    lift_height = BIN_Z + 0.25

    def arrived(self, offsets: Array, heights: Array) -> Array:
        return _above_bin(offsets) & (heights > BIN_Z) & (heights < BIN_Z + 0.1)

    def hover_base(self, offsets: Array, lift: Array) -> Array:
        return namespace(offsets).where(_above_bin(offsets), LIFT, lift)


class Place(PickPlaceMulti):
    task = "place"
    objects = PickPlaceMulti.objects[3:]
    parked = PickPlaceMulti.objects[:3]
    targets = PickPlaceMulti.targets[3:]


def _above_bin(offsets: Array) -> Array:
    return (abs(offsets[..., 0]) < HALF_X) & (abs(offsets[..., 1]) < HALF_Y)
