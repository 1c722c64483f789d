"""The `native` engine, with one thread a core, or one process a core for a hosted task."""

from __future__ import annotations

import threading
from collections.abc import Collection
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.sim.choice import decide
from skill_marshal_core.sim.engine import Engine, collect, physical, share_out
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.matched.spot_check import SpotChecks
from skill_marshal_core.sim.native.world import DEFAULT_BATCH, NativeWorld
from skill_marshal_core.sim.pool import EpisodePool
from skill_marshal_core.sim.progress import Progress
from skill_marshal_core.sim.rollout import Batch, Moment
from skill_marshal_core.sim.snapshots import Snapshots
from skill_marshal_core.sim.warnings import route_warnings_to_log
from skill_marshal_core.sim.worlds import SINGLE_WORLDS
from skill_marshal_core.tasks.driver import Driver
from skill_marshal_core.tasks.spec import Task


class NativeEngine(Engine):
    """Runs episodes in MuJoCo's C library.

    Outcomes have the same bits for any number of workers, batch size and order of seeds.

    Attributes:
        spot_checks: What compares some batched episodes of a task that has a `goal` with robosuite.
    """

    name = "native"
    resumes = True

    def __init__(self, workers: int, batch: int = DEFAULT_BATCH) -> None:
        route_warnings_to_log()
        self._workers, self._batch = workers, batch
        self._pool = ThreadPoolExecutor(workers, "native")
        self._own, self.spot_checks = threading.local(), SpotChecks()
        self._processes = {name: EpisodePool(kind, workers) for name, kind in SINGLE_WORLDS.items()}

    def _run(self, driver: Driver, seeds: np.ndarray, progress: Progress, stop_early: bool) -> Episodes:
        if (kind := decide(self.name, driver.task).world) != "batched":
            return self._processes[kind].run(driver, seeds, progress, stop_early)
        return self._run_batched(driver, seeds, (), progress, stop_early)[0]

    def run_saving(
        self, program: Program, start: np.ndarray | Snapshots, snapshot_at: Collection[int], progress: Progress
    ) -> tuple[Episodes, Snapshots]:
        if decide(self.name, program.task).world != "batched":
            return super().run_saving(program, start, snapshot_at, progress)
        return self._run_batched(program, start, snapshot_at, progress, True)

    def _run_batched(
        self,
        driver: Driver,
        start: np.ndarray | Snapshots,
        snapshot_at: Collection[int],
        progress: Progress,
        stop_early: bool,
    ) -> tuple[Episodes, Snapshots]:
        abandoned, taken = threading.Event(), []
        seeds = start.seeds if isinstance(start, Snapshots) else start

        def watch(_: Moment) -> None:
            if abandoned.is_set():
                raise CancelledError

        def work(rows: np.ndarray) -> Episodes:
            world = self.spot_checks.record(self._world(physical(driver.task)), driver, len(rows))
            batch = Batch(world, driver, seeds[rows], stop_early)
            if isinstance(start, Snapshots):
                batch.resume(start[rows])
            episodes = batch.finish(watch, snapshot_at)
            self.spot_checks.review(world, driver, episodes)
            taken.append(batch.snapshots)
            return episodes

        try:
            batches = share_out(np.arange(len(seeds)), self._workers, self._batch)
            return collect([self._pool.submit(work, rows) for rows in batches], progress), Snapshots.join(taken)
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
