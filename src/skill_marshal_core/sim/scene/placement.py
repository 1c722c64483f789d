"""Draws an episode's start state from plain data, number for number as robosuite's reset does.

robosuite's own reset takes milliseconds, which is longer than a whole episode's share of a GPU.
Exporting a scene checks this against it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

_TRIES = 5000


@dataclass(frozen=True)
class Drop:
    """How one object is placed, in metres and radians.

    Attributes:
        qpos: Where its position and quaternion go in a draw. None for a parked object, which still takes its draws.
        origin: The point that `x_range` and `y_range` are measured from.
        height: Its starting height in each variant of the model.
        radius: The clearance that it keeps from other objects, in each variant.
        extent: How far its bottom and its top lie above its origin, in each variant.
        angle: The range of its turn, or one angle that takes no draw.
        axis: What it turns about: 0, 1 or 2 for x, y or z.
        apart: Whether it keeps its clearance.
        inside: Whether the ranges hold its whole radius, and not only its origin.
    """

    qpos: int | None
    origin: tuple[float, float]
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    height: tuple[float, ...]
    radius: tuple[float, ...]
    extent: tuple[tuple[float, float], ...]
    angle: tuple[float, float] | float
    axis: int
    apart: bool
    inside: bool


@dataclass(frozen=True)
class Placement:
    """The recipe of a reset: noise on each robot's joints, then each object at a random place and angle.

    Attributes:
        rest: A draw before any random number.
        arms: For each robot, where its arms' joints lie in `qpos`.
        joint_noise: For each robot, in radians.
        gaussian: For each robot, whether that is a standard deviation, or else the bound of a uniform draw.
        fixtures: The bodies with no free joint, such as a door, that a reset moves by editing the model.
    """

    rest: tuple[float, ...]
    arms: tuple[tuple[int, ...], ...]
    joint_noise: tuple[float, ...]
    drops: tuple[Drop, ...]
    gaussian: tuple[bool, ...]
    fixtures: tuple[int, ...]

    def draw(self, rng: np.random.Generator, variant: int) -> np.ndarray:
        """Draws the `qpos` that an episode starts from, followed by each fixture's `body_pos` and `body_quat`."""
        start = list(self.rest)
        for joints, size, gaussian in zip(self.arms, self.joint_noise, self.gaussian, strict=True):
            noises = rng.standard_normal(len(joints)) if gaussian else rng.uniform(-1.0, 1.0, len(joints))
            for joint, noise in zip(joints, noises.tolist(), strict=True):
                start[joint] += noise * size
        taken: list[tuple[float, float, float, float]] = []
        for drop in self.drops:
            z, radius, (bottom, top) = drop.height[variant], drop.radius[variant], drop.extent[variant]
            near = [(a, b, other) for a, b, other, roof in taken if drop.apart and z + bottom <= roof]
            inset = radius if drop.inside else 0.0
            for _ in range(_TRIES):
                x = _uniform(rng, drop.x_range[0] + inset, drop.x_range[1] - inset) + drop.origin[0]
                y = _uniform(rng, drop.y_range[0] + inset, drop.y_range[1] - inset) + drop.origin[1]
                if all(math.hypot(x - a, y - b) > radius + other for a, b, other in near):
                    break
            else:
                raise RuntimeError("no free place was found for an object")
            taken.append((x, y, radius, z + top))
            half = (_uniform(rng, *drop.angle) if isinstance(drop.angle, tuple) else drop.angle) / 2
            if drop.qpos is not None:
                start[drop.qpos : drop.qpos + 7] = x, y, z, np.cos(half), 0, 0, 0
                start[drop.qpos + 4 + drop.axis] = np.sin(half)
        return np.array(start)


def _uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """The number that `rng.uniform` gives, without its checks, which take longer than the draw."""
    return low + (high - low) * rng.random()
