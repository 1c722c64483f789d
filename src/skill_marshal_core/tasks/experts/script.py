"""What a task's expert is made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from skill_marshal_core.arrays import Array


class Script(NamedTuple):
    """A rule from features to actions. It keeps no state, so a network can learn it.

    Attributes:
        act: Maps named features and an aiming error (n, 3), in metres, to actions (n, size).
        sloppy: The aiming error's standard deviation at which about half of the episodes succeed.
        parts: Scripts that each do one part of the task, by the name of the phase that they teach.
    """

    act: Callable[[dict[str, Array], Array], Array]
    sloppy: float
    parts: Mapping[str, Script] = {}
