"""Applies what comes between a skill and the robot: observation noise, dropped actions and their delay.

Each random number is a hash of (seed, stream, step, column). There is no generator state to share, so an
episode meets the same noise in any batch, in any order, on any engine, and in both arms of a pair.
"""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from skill_marshal_core.arrays import Array, as_float, namespace, place
from skill_marshal_core.tasks.spec import Task

_MASK = 0xFFFFFFFF
_RADIUS, _ANGLE, _DROP = range(3)


def _mix(x: Array) -> Array:
    """A 32-bit xorshift-multiply hash, carried in int64. The constants are from the hash-prospector project."""
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & _MASK
    x = ((x ^ (x >> 15)) * 0x735A2D97) & _MASK
    return x ^ (x >> 15)


class EpisodeNoise:
    """A task's noise for a batch of episodes."""

    def __init__(self, task: Task, seeds: np.ndarray, like: Array) -> None:
        self._noise = task.noise
        self._like = like
        self._delay = task.action_delay
        self._on_the_way: deque[Array] = deque()
        seeds = np.asarray(seeds, np.int64)
        self._keys = place(_mix(_mix(seeds >> 32) ^ (seeds & _MASK))[:, None], like)
        self._columns = place(_mix(np.arange(1, task.layout.width + 1)), like)

    def observe(self, features: Array, step: int) -> Array:
        """What the skills see of `features` (n, width)."""
        if not self._noise.observation_sigma:
            return features
        xp = namespace(features)
        radius = xp.sqrt(-2 * xp.log(self._uniform(_RADIUS, step, self._columns)))
        angle = 2 * math.pi * self._uniform(_ANGLE, step, self._columns)
        return features + self._noise.observation_sigma * radius * xp.cos(angle)

    def deliver(self, actions: Array, step: int) -> Array:
        """What the robot receives at `step`, when it is sent `actions` (n, size). Call it once for each step.

        Until the first action has waited out the task's delay, that is zeros.
        """
        xp = namespace(actions)
        if self._delay:
            # Adding zero copies, so the caller may reuse its array.
            self._on_the_way.append(actions + 0.0)
            actions = self._on_the_way.popleft() if len(self._on_the_way) > self._delay else xp.zeros_like(actions)
        if not self._noise.action_drop:
            return actions
        return xp.where(self._uniform(_DROP, step, 0) < self._noise.action_drop, 0.0, actions)

    def _uniform(self, stream: int, step: int, columns: Array) -> Array:
        """Numbers in (0, 1) with 23 random bits, which float32 holds exactly."""
        bits = _mix(_mix(self._keys ^ _mix(3 * step + stream + 1)) ^ columns) >> 9
        return (as_float(bits, self._like) + 0.5) / (1 << 23)
