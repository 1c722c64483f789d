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
    """How one object is placed, in metres.

    Attributes:
        qpos: Where its free joint starts in `qpos`; None for a parked object, which still takes its draws.
        origin: The point that `x_range` and `y_range` are measured from.
        height: Its starting height in each variant of the model.
        radius: The clearance that it keeps from other objects, in each variant.
    """

    qpos: int | None
    origin: tuple[float, float]
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    height: tuple[float, ...]
    radius: tuple[float, ...]


@dataclass(frozen=True)
class Placement:
    """The recipe of a reset: Gaussian noise on each arm's joints, then each object at a random place and yaw.

    Attributes:
        rest: `qpos` before any draw.
        arms: Where each arm's seven joints start in `qpos`.
        joint_noise: In radians.
    """

    rest: tuple[float, ...]
    arms: tuple[int, ...]
    joint_noise: float
    drops: tuple[Drop, ...]

    def draw(self, rng: np.random.Generator, variant: int) -> np.ndarray:
        """Draws the `qpos` that an episode starts from."""
        qpos = list(self.rest)
        for first in self.arms:
            for joint, noise in enumerate(rng.standard_normal(7).tolist(), first):
                qpos[joint] += noise * self.joint_noise
        taken: list[tuple[float, float, float]] = []
        for drop in self.drops:
            radius = drop.radius[variant]
            for _ in range(_TRIES):
                x, y = _uniform(rng, *drop.x_range) + drop.origin[0], _uniform(rng, *drop.y_range) + drop.origin[1]
                if all(math.hypot(x - a, y - b) > radius + other for a, b, other in taken):
                    break
            else:
                raise RuntimeError("no free place was found for an object")
            taken.append((x, y, radius))
            half_yaw = _uniform(rng, 0, 2 * math.pi) / 2
            if drop.qpos is not None:
                qpos[drop.qpos : drop.qpos + 7] = x, y, drop.height[variant], np.cos(half_yaw), 0, 0, np.sin(half_yaw)
        return np.array(qpos)


def _uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """The number that `rng.uniform` gives, without its checks, which take longer than the draw."""
    return low + (high - low) * rng.random()
