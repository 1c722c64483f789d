"""The interface of a driver, which is whatever chooses the actions in a task's episodes."""

from __future__ import annotations

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from skill_marshal_core.arrays import Array
from skill_marshal_core.policies.surroundings import Images
from skill_marshal_core.tasks.spec import Task


class Turn(NamedTuple):
    """A driver's answer to one observation.

    Attributes:
        actions: (n, size), usually in [-1, 1], or NaN where a policy broke down.
        finished: (n,) The episode ends now, and its action is not to be applied.
        gave_up: (n,) It ends because a phase ran out of time or broke a condition.
        phase: (n,) The phase that acts, counted on through every round.
        violation: (n,) Zero, or the number of the precondition or invariant that does not hold, which
            `Program.cause` puts in words. Such a step is no success under either rule.
    """

    actions: Array
    finished: Array
    gave_up: Array
    phase: Array
    violation: Array = 0


class Run(Protocol):
    """Chooses the actions for one batch of episodes, and holds a driver's state meanwhile."""

    def act(self, features: Array, active: Array) -> Turn: ...


@runtime_checkable
class Sighted(Protocol):
    """What a `Run` adds to read images."""

    def use_images(self, images: Images) -> None:
        """Takes the source of the images, before the first action."""


class Driver(Protocol):
    """What chooses the actions: a composition's `Program`, or a scripted expert. It must pickle."""

    @property
    def task(self) -> Task: ...

    def start(self, seeds: np.ndarray, like: Array) -> Run: ...
