"""Stock episodes, one process a core."""

from __future__ import annotations

import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.processes import exit_with_parent
from skill_marshal_core.sim.engine import Engine, Progress, collect, physical
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.sim.stock.world import StockWorld
from skill_marshal_core.sim.warnings import route_warnings_to_log
from skill_marshal_core.tasks.driver import Driver
from skill_marshal_core.tasks.spec import Task


class StockEngine(Engine):
    """Runs any robosuite task, robot and controller. One worker means this process."""

    name = "stock"

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._pool: ProcessPoolExecutor | None = None

    def _run(self, driver: Driver, seeds: np.ndarray, progress: Progress, stop_early: bool) -> Episodes:
        if self._workers == 1:
            parts = []
            for seed in seeds:
                parts.append(_episode(driver, seed, stop_early))
                progress(1)
            return Episodes.join(parts)
        if self._pool is None:
            self._pool = ProcessPoolExecutor(self._workers, multiprocessing.get_context("spawn"), exit_with_parent)
        try:
            return collect([self._pool.submit(_episode, driver, seed, stop_early) for seed in seeds], progress)
        except BrokenProcessPool as error:
            self.close()
            raise MarshalError(Code.PROBE_FAILED, "a stock worker process died") from error

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None


@functools.lru_cache(maxsize=2)
def _world(task: bytes) -> StockWorld:
    route_warnings_to_log()
    return StockWorld(Task.model_validate_json(task))


def _episode(driver: Driver, seed: int, stop_early: bool) -> Episodes:
    return rollout(_world(physical(driver.task).to_bytes()), driver, np.array([seed]), stop_early)
