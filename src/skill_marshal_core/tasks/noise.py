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
    """A task's noise for a batch of episodes. A `step` may be one number, or one for each episode.

    Attributes:
        on_the_way: The actions that are waiting out the task's delay, oldest first.
    """

    def __init__(self, task: Task, seeds: np.ndarray, like: Array) -> None:
        self._noise = task.noise
        self._like = like
        delay, zeros = task.action_delay, place(np.zeros((len(seeds), task.action_size)), like)
        self.on_the_way: deque[Array] = deque([zeros] * delay, delay)
        seeds = np.asarray(seeds, np.int64)
        self._keys = place(_mix(_mix(seeds >> 32) ^ (seeds & _MASK))[:, None], like)
        self._columns = place(_mix(np.arange(1, task.layout.width + 1)), like)

    def observe(self, features: Array, step: int | np.ndarray) -> Array:
        """What the skills see of `features` (n, width)."""
        if not self._noise.observation_sigma:
            return features
        xp = namespace(features)
        radius = xp.sqrt(-2 * xp.log(self._uniform(_RADIUS, step, self._columns)))
        angle = 2 * math.pi * self._uniform(_ANGLE, step, self._columns)
        return features + self._noise.observation_sigma * radius * xp.cos(angle)

    def deliver(self, actions: Array, step: int | np.ndarray) -> Array:
        """What the robot receives at `step`, when it is sent `actions` (n, size). Call it once for each step.

        Until the first action has waited out the task's delay, that is zeros.
        """
        xp = namespace(actions)
        if self.on_the_way:
            # Adding zero copies, so the caller may reuse its array.
            actions, sent = self.on_the_way[0], actions + 0.0
            self.on_the_way.append(sent)
        if not self._noise.action_drop:
            return actions
        return xp.where(self._uniform(_DROP, step, 0) < self._noise.action_drop, 0.0, actions)

    def _uniform(self, stream: int, step: int | np.ndarray, columns: Array) -> Array:
        """Numbers in (0, 1) with 23 random bits, which float32 holds exactly."""
        step = step[:, None] if isinstance(step, np.ndarray) else step
        bits = _mix(_mix(self._keys ^ _mix(3 * step + stream + 1)) ^ columns) >> 9
        return (as_float(bits, self._like) + 0.5) / (1 << 23)
