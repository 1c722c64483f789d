"""Runs episodes in worker processes, for worlds that spend their time in Python."""

from __future__ import annotations

import functools
import multiprocessing
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.processes import exit_with_parent
from skill_marshal_core.sim.engine import collect, physical
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.progress import Progress
from skill_marshal_core.sim.rollout import World, rollout
from skill_marshal_core.sim.warnings import route_warnings_to_log
from skill_marshal_core.tasks.driver import Driver
from skill_marshal_core.tasks.spec import Task

WorldKind = Callable[[Task], World]


class EpisodePool:
    """Runs one episode at a time on each worker. One worker means this process."""

    def __init__(self, kind: WorldKind, workers: int) -> None:
        self._kind, self._workers = kind, workers
        self._pool: ProcessPoolExecutor | None = None

    def run(self, driver: Driver, seeds: np.ndarray, progress: Progress, stop_early: bool) -> Episodes:
        episode = functools.partial(_episode, self._kind, driver, stop_early)
        if self._workers == 1:
            parts = []
            for seed in seeds:
                parts.append(episode(seed))
                progress(1)
            return Episodes.join(parts)
        if self._pool is None:
            self._pool = ProcessPoolExecutor(self._workers, multiprocessing.get_context("spawn"), exit_with_parent)
        try:
            return collect([self._pool.submit(episode, seed) for seed in seeds], progress)
        except BrokenProcessPool as error:
            self.close()
            raise MarshalError(Code.PROBE_FAILED, "a simulator's worker process died") from error

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None


@functools.lru_cache(maxsize=2)
def _world(kind: WorldKind, task: bytes, thread: int) -> World:
    """The cached world of one task and thread. It holds its episode's state, so no two threads may share one."""
    route_warnings_to_log()
    return kind(Task.model_validate_json(task))


def _episode(kind: WorldKind, driver: Driver, stop_early: bool, seed: int) -> Episodes:
    world = _world(kind, physical(driver.task).to_bytes(), threading.get_ident())
    return rollout(world, driver, np.array([seed]), stop_early)
