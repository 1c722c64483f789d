"""Rigid poses, in metres and with quaternions ordered x, y, z, w."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skill_marshal_core.bridge.profile import Placement
from skill_marshal_core.tasks.geometry import conjugate, multiply, positive, rotate


class Pose(NamedTuple):
    """A position and an orientation, which also serve as a transform between frames.

    `a @ b` is the pose `b`, given in the frame `a`, as seen from the frame that `a` is given in.
    """

    position: np.ndarray
    orientation: np.ndarray

    @classmethod
    def of(cls, placement: Placement) -> Pose:
        return cls(np.array(placement.position), np.array(placement.orientation))

    def __matmul__(self, other: Pose) -> Pose:
        position = self.position + rotate(self.orientation, other.position)
        return Pose(position, multiply(self.orientation, other.orientation))

    def inverse(self) -> Pose:
        back = conjugate(self.orientation)
        return Pose(-rotate(back, self.position), back)

    def moved(self, shift: np.ndarray, turn: np.ndarray) -> Pose:
        """This pose after a shift, and a turn about its own origin.

        `turn` is a rotation vector. Both use the axes of the frame that the pose is given in.
        """
        half = np.linalg.norm(turn) / 2
        return Pose(
            self.position + shift, multiply(np.append(turn * np.sinc(half / np.pi) / 2, np.cos(half)), self.orientation)
        )

    def way_to(self, other: Pose) -> tuple[np.ndarray, np.ndarray]:
        """The shift and the shortest turn for which `moved` gives `other`."""
        between = positive(multiply(other.orientation, conjugate(self.orientation)))
        half = np.arctan2(np.linalg.norm(between[:3]), between[3])
        return other.position - self.position, 2 * between[:3] / np.sinc(half / np.pi)
