"""Turns a stream of finger positions into the two commands of a hand that can only grasp or open."""

from __future__ import annotations

import math

from skill_marshal_core.bridge.profile import Gripper

_TURN = 0.15
"""The share of the stroke by which positions must close before the hand does. By default that is two steps."""


class GraspLatch:
    """Decides through one episode whether a hand should be grasping.

    A simulated gripper keeps its object until it is asked for a position wider than that object. So does this, so
    that a stray action to open drops nothing that the simulated gripper would have kept.

    Attributes:
        grasping: The decision; None before the first.
    """

    def __init__(self, gripper: Gripper, grasping: bool | None = None) -> None:
        self.grasping = grasping
        self._gripper = gripper
        self._last, self._widest = 0.5, math.inf

    def follow(self, position: float, finger: float | None) -> None:
        """Takes the next position that is asked for, and the finger's measured one if that is known."""
        asked, held = self._gripper.closure(position), 0.5 if finger is None else self._gripper.closure(finger)
        if self.grasping is None:
            self.grasping = None if math.isclose(asked, 0.5) else asked > 0.5
        elif self.grasping:
            self.grasping = not (asked < self._last and asked < max(held, 0.01))
        else:
            self.grasping = asked - self._widest > _TURN or asked > 0.99
        self._last, self._widest = asked, math.inf if self.grasping else min(self._widest, asked)
