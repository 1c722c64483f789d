"""A batch of Gymnasium environments, as a world."""

from __future__ import annotations

from typing import Any

import numpy as np

from skill_marshal_core.sim.engine import simulator_fault
from skill_marshal_core.sim.gym.hosts import EnvironmentFaultError, Host, open_host
from skill_marshal_core.sim.gym.instances import ENDED, REWARD, SUCCESS
from skill_marshal_core.sim.gym.sizes import check_sizes
from skill_marshal_core.sim.rollout import Frame
from skill_marshal_core.tasks.predicates import compile_predicate
from skill_marshal_core.tasks.spec import Task

MAX_BATCH = 32
_SECONDS_TO_FILL = 0.5


def best_batch(seconds_to_make: float) -> int:
    """How many environments to step side by side. That shares out our cost of a step, but each must first be made."""
    return max(1, int(min(MAX_BATCH, _SECONDS_TO_FILL / max(seconds_to_make, 1e-9))))


class GymnasiumWorld:
    """Takes any number of seeds, and steps one environment for each. It measures no force and no speed.

    Attributes:
        ended: (n,) The last step was `terminated` or `truncated`.
        batch: The number of seeds at a time that runs fastest.
    """

    poll = 1
    takes_batches = True

    def __init__(self, task: Task) -> None:
        self._task = task
        self._goal = compile_predicate(task.goal, task.layout) if task.goal else None
        self._host: Host | None = self._open()
        self._seeds = np.zeros(0, np.int64)
        self.hands: list[np.ndarray] = []
        self.ended = np.zeros(0, bool)

    def _open(self) -> Host:
        host = open_host(self._task, list(self._task.features))
        described = host.call("describe")
        check_sizes(self._task, described)
        self.batch = best_batch(described["seconds_to_make"])
        return host

    def reset(self, seeds: np.ndarray) -> Frame:
        self._seeds, self._zeros, self.ended = seeds, np.zeros(len(seeds)), np.zeros(len(seeds), bool)
        self._host = self._host or self._open()
        features = self._call("reset", [int(seed) % 2**32 for seed in seeds])
        return self._frame(features, self._zeros, self.ended)

    def step(self, actions: np.ndarray, active: np.ndarray) -> Frame:
        features, results = self._call("step", actions, active.nonzero()[0].tolist())
        self.ended = results[:, ENDED] > 0
        return self._frame(features, results[:, REWARD], results[:, SUCCESS] > 0)

    def images(self, name: str, rows: np.ndarray) -> np.ndarray:
        images: np.ndarray = self._call("images", name, rows.tolist())
        return images

    def picture(self, height: int) -> np.ndarray:
        """The first row as a person should see it, (height, width, 3). If nothing is drawn, its features as text."""
        from skill_marshal_core.sim.gym.pictures import resized, written

        pixels = self._call("picture")
        return written(self._task.layout.split(self._features), height) if pixels is None else resized(pixels, height)

    def close(self) -> None:
        """Frees the environments. A reset makes new ones."""
        if self._host is not None:
            self._host.close()
            self._host = None

    def _frame(self, features: np.ndarray, reward: np.ndarray, reported: np.ndarray) -> Frame:
        if not np.isfinite(features).all():
            row, column = np.argwhere(~np.isfinite(features))[0]
            name = next(name for name, where in self._task.layout.slices.items() if column < where.stop)
            raise simulator_fault(self._seeds[row], f"{self._task.environment} gave NaN or infinity in '{name}'")
        self._features = features
        return Frame(features, reward, self._goal(features) if self._goal else reported, self._zeros)

    def _call(self, method: str, *arguments: Any) -> Any:
        """After a fault the environments are dropped, since nothing is known of their state."""
        assert self._host is not None
        try:
            return self._host.call(method, *arguments)
        except EnvironmentFaultError as fault:
            seed = self._seeds[self._host.call("last_row")]
            self.close()
            raise simulator_fault(seed, f"{self._task.environment} failed in its {method}: {fault}") from fault
        except BaseException:
            self.close()
            raise
