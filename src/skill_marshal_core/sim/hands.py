"""Finds where a world's hands are, so that their speed can be measured whatever features a task lists."""

from __future__ import annotations

import re

from skill_marshal_core.arrays import Array
from skill_marshal_core.tasks.features import Layout

_HAND_POSITION = re.compile(r"robot\d+_\w*eef_pos")


def is_hand_position(feature: str) -> bool:
    """Whether robosuite's feature of this name is the position of a hand."""
    return _HAND_POSITION.fullmatch(feature) is not None


def hand_positions(world: object, layout: Layout, features: Array) -> list[Array]:
    """Each hand's position (n, 3) in metres, after the reset or step of `world` that gave `features`.

    Every engine's world keeps these as `hands`. Of one that does not, only the hands among its features are known.
    """
    hands: list[Array] | None = getattr(world, "hands", None)
    if hands is None:
        return [features[:, where] for name, where in layout.slices.items() if is_hand_position(name)]
    return hands
