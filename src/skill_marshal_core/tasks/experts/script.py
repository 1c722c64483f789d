"""Defines a script, the rule that a task's expert follows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from skill_marshal_core.arrays import Array

Act = Callable[[dict[str, Array], Array], Array]


class Script(NamedTuple):
    """A rule from features to actions. It keeps no state, so a network can learn it.

    Attributes:
        act: Maps named features and an aiming error (n, 3), in metres, to actions (n, size).
        sloppy: The aiming error's standard deviation at which about half of the episodes succeed.
        lessons: What teaches a phase in place of `act`, by the phase's name, or `*` for any.
    """

    act: Act
    sloppy: float
    lessons: Mapping[str, Act] = {}
