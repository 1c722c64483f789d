"""The range of a task's actions, for networks that work from -1 to 1 where the task does not."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.tasks.spec import Task


class ActionRange(NamedTuple):
    """The least and the greatest value of each part of an action, (actions,) each. They may be infinite."""

    low: np.ndarray
    high: np.ndarray

    @property
    def middle(self) -> np.ndarray:
        self._refuse_unlimited()
        return np.asarray((self.high + self.low) / 2)

    @property
    def half(self) -> np.ndarray:
        self._refuse_unlimited()
        return np.asarray((self.high - self.low) / 2)

    def _refuse_unlimited(self) -> None:
        if not np.isfinite(self).all():
            cause = "the task's actions have no limits, so nothing can be stretched onto them"
            raise MarshalError(Code.BAD_CONFIG, f"{cause}; give the environment an action space with bounds")

    def stretch(self, actions: np.ndarray) -> np.ndarray:
        """Maps actions from [-1, 1] onto this range."""
        return np.asarray(self.middle + self.half * actions)

    def shrink(self, actions: np.ndarray) -> np.ndarray:
        """The inverse of `stretch`. A part that has only one value gives 0."""
        return np.asarray((actions - self.middle) / np.where(self.half > 0, self.half, 1.0))

    @property
    def tensors(self) -> dict[str, np.ndarray]:
        """The tensors with which an ECM does `stretch`. For the range from -1 to 1 there are none."""
        if (self.low == -1).all() and (self.high == 1).all():
            return {}
        return {
            "output_scale": self.half,
            "output_offset": self.middle,
            "output_min": self.low,
            "output_max": self.high,
        }


def action_range(task: Task) -> ActionRange:
    """The range that `task` lists, or robosuite's `action_spec`. That is built only if it is not from -1 to 1."""
    if task.controller.unit_actions:
        return ActionRange(-np.ones(task.action_size), np.ones(task.action_size))
    if task.action_min:
        low, high = np.array(task.action_min, float), np.array(task.action_max, float)
        return ActionRange(np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high))
    return _ask_robosuite(task.to_bytes())


@functools.lru_cache(maxsize=16)
def _ask_robosuite(stored: bytes) -> ActionRange:
    from skill_marshal_core.sim.stock.environment import make_environment

    return ActionRange(
        *(np.array(end, float) for end in make_environment(Task.model_validate_json(stored)).action_spec)
    )
