"""Runs episodes in worker processes, for worlds that spend their time in Python."""

from __future__ import annotations

import copy
import functools
import math
import multiprocessing
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from typing import cast

import numpy as np

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import Code, MarshalError, as_marshal_error
from skill_marshal_core.policies.planner import Planner
from skill_marshal_core.processes import exit_with_parent
from skill_marshal_core.sim.dispatch import Dispatcher, RemoteDispatcher
from skill_marshal_core.sim.engine import collect, physical, program_of, share_out
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.progress import Progress
from skill_marshal_core.sim.rollout import World, rollout
from skill_marshal_core.sim.turns import PlannerInTurns, Turns
from skill_marshal_core.sim.warnings import route_warnings_to_log
from skill_marshal_core.tasks.driver import Driver
from skill_marshal_core.tasks.spec import Task

WorldKind = Callable[[Task], World]
"""Makes a world of one episode, or of any number if it has the attribute `takes_batches`."""

MOST_WORLDS = 16
"""The most worlds of one episode that a worker keeps for one task. Each may take a few hundred megabytes."""


class EpisodePool:
    """Runs episodes on some workers. One worker means this process.

    A slow policy, whose planner wants a `batch`, stays in this process and plans for all of them. Each worker then has
    enough episodes under way to keep it busy.
    """

    def __init__(self, kind: WorldKind, workers: int) -> None:
        self._kind, self._workers = kind, workers
        self._pool: Executor | None = None

    def run(self, driver: Driver, seeds: np.ndarray, progress: Progress, stop_early: bool, batch: int = 1) -> Episodes:
        """Runs one episode for each seed. A world that takes batches is given `batch` seeds at a time."""
        try:
            if planners := slow_planners(driver):
                return self._run_sharing(driver, planners, seeds, progress, stop_early, batch)
            job = functools.partial(_run_job, self._kind, driver, stop_early)
            jobs = share_out(seeds, self._workers, batch)
            if self._workers > 1:
                return collect([self._executor().submit(job, each) for each in jobs], progress)
            parts = []
            for each in jobs:
                parts.append(job(each))
                progress(len(each))
            return Episodes.join(parts)
        except BrokenProcessPool as error:
            self.close()
            raise MarshalError(Code.PROBE_FAILED, "a simulator's worker process died") from error

    def _run_sharing(
        self,
        driver: Driver,
        planners: dict[str, Planner],
        seeds: np.ndarray,
        progress: Progress,
        stop_early: bool,
        batch: int,
    ) -> Episodes:
        wanted = math.ceil(min(max(planner.batch for planner in planners.values()), len(seeds)) / self._workers)
        if getattr(self._kind, "takes_batches", False):
            worlds, batch = 1, max(batch, 2 * wanted)  # Its batches thin out as their episodes end.
        else:
            worlds = min(wanted, MOST_WORLDS)
        dispatcher = Dispatcher(planners, share_out(seeds, self._workers, batch))
        work = functools.partial(_take_jobs, self._kind, driver, list(planners), stop_early, worlds)

        def report(worker: Future[None]) -> None:
            if error := CancelledError() if worker.cancelled() else worker.exception():
                dispatcher.fail(error)

        try:
            for _ in range(min(self._workers, len(dispatcher.results))):
                self._start_worker(work, dispatcher).add_done_callback(report)
            return collect(dispatcher.results, progress)
        finally:
            dispatcher.fail(CancelledError())

    def _start_worker(self, work: Callable[[Dispatcher], None], dispatcher: Dispatcher) -> Future[None]:
        if self._workers == 1:
            return self._executor().submit(work, dispatcher)
        ours, theirs = multiprocessing.Pipe()
        threading.Thread(target=dispatcher.serve, args=(ours,), name="dispatcher", daemon=True).start()
        worker = self._executor().submit(_work_remotely, work, theirs)
        worker.add_done_callback(lambda _: theirs.close())
        return worker

    def _executor(self) -> Executor:
        if self._pool is None and self._workers == 1:
            self._pool = ThreadPoolExecutor(1, "episodes")
        elif self._pool is None:
            self._pool = ProcessPoolExecutor(self._workers, multiprocessing.get_context("spawn"), exit_with_parent)
        return self._pool

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None


def slow_planners(driver: Driver) -> dict[str, Planner]:
    """The planners of `driver` that take more than one episode to keep busy, by skill."""
    policies = program.policies if (program := program_of(driver)) else {}
    return {skill: policy.planner for skill, policy in policies.items() if policy.planner and policy.planner.batch > 1}


@functools.lru_cache(maxsize=2)
def _kept_worlds(kind: WorldKind, task: bytes, thread: int) -> list[World]:
    """The worlds of one task and thread. Each holds its episode's state, so no two threads may share one."""
    route_warnings_to_log()
    return [kind(Task.model_validate_json(task))]


def _worlds(kind: WorldKind, task: Task, count: int) -> list[World]:
    worlds = _kept_worlds(kind, physical(task).to_bytes(), threading.get_ident())
    worlds += [kind(physical(task)) for _ in range(count - len(worlds))]
    return worlds[:count]


def _run_job(kind: WorldKind, driver: Driver, stop_early: bool, seeds: np.ndarray) -> Episodes:
    return rollout(_worlds(kind, driver.task, 1)[0], driver, seeds, stop_early)


def _work_remotely(work: Callable[[Dispatcher], None], connection: Connection) -> None:
    with connection:
        work(cast(Dispatcher, RemoteDispatcher(connection)))


def _take_jobs(
    kind: WorldKind, driver: Driver, skills: list[str], stop_early: bool, worlds: int, dispatcher: Dispatcher
) -> None:
    """Runs jobs in several `worlds` at once until none is left, and has `dispatcher` plan for `skills`."""
    turns, driver = Turns(dispatcher.plan), copy.deepcopy(driver)
    for skill in skills:
        policy = cast(Program, program_of(driver)).policies[skill]
        policy.planner = PlannerInTurns(turns, skill, cast(Planner, policy.planner))

    def loop(world: World) -> None:
        try:
            while job := dispatcher.take():
                dispatcher.finish(job[0], rollout(world, driver, job[1], stop_early))
        except Exception as error:
            dispatcher.fail(as_marshal_error(error))

    turns.run([functools.partial(loop, world) for world in _worlds(kind, driver.task, worlds)])
