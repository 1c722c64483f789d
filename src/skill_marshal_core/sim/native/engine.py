"""The `native` engine, with one thread a core, or one process a core for a task with no batched rules."""

from __future__ import annotations

import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np

from skill_marshal_core.sim.choice import decide
from skill_marshal_core.sim.engine import Engine, collect, physical, share_out
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.native.world import DEFAULT_BATCH, NativeWorld
from skill_marshal_core.sim.pool import EpisodePool
from skill_marshal_core.sim.progress import Progress
from skill_marshal_core.sim.rollout import Moment, rollout
from skill_marshal_core.sim.warnings import route_warnings_to_log
from skill_marshal_core.sim.worlds import SINGLE_WORLDS
from skill_marshal_core.tasks.driver import Driver
from skill_marshal_core.tasks.spec import Task


class NativeEngine(Engine):
    """Runs episodes in MuJoCo's C library.

    Outcomes have the same bits for any number of workers, batch size and order of seeds.
    """

    name = "native"

    def __init__(self, workers: int, batch: int = DEFAULT_BATCH) -> None:
        route_warnings_to_log()
        self._workers, self._batch = workers, batch
        self._pool = ThreadPoolExecutor(workers, "native")
        self._own = threading.local()
        self._processes = {name: EpisodePool(kind, workers) for name, kind in SINGLE_WORLDS.items()}

    def _run(self, driver: Driver, seeds: np.ndarray, progress: Progress, stop_early: bool) -> Episodes:
        if (kind := decide(self.name, driver.task).world) != "batched":
            return self._processes[kind].run(driver, seeds, progress, stop_early)
        abandoned = threading.Event()

        def watch(_: Moment) -> None:
            if abandoned.is_set():
                raise CancelledError

        def work(batch: np.ndarray) -> Episodes:
            return rollout(self._world(physical(driver.task)), driver, batch, stop_early, watch)

        try:
            batches = share_out(seeds, self._workers, self._batch)
            return collect([self._pool.submit(work, batch) for batch in batches], progress)
        finally:
            abandoned.set()

    def _world(self, task: Task) -> NativeWorld:
        if getattr(self._own, "task", None) != task.id:
            self._own.world, self._own.task = NativeWorld(task), task.id
        world: NativeWorld = self._own.world
        return world

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        for pool in self._processes.values():
            pool.close()
