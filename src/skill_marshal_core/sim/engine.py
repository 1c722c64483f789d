"""The base class of the engines, and their helpers for sharing seeds out among workers."""

from __future__ import annotations

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from skill_marshal_core.arrays import Array
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.progress import Progress
from skill_marshal_core.sim.snapshots import NO_SNAPSHOTS, Snapshots
from skill_marshal_core.tasks.driver import Driver, Run
from skill_marshal_core.tasks.spec import Noise, Task

MAX_SEED = 2**63 - 1

Self = TypeVar("Self", bound="Engine")


@dataclass(frozen=True)
class WarmUp:
    """A driver that takes one control step of `driver`, to load the simulator and compile what a run needs."""

    driver: Driver

    @property
    def task(self) -> Task:
        return self.driver.task.changed(horizon=1)

    def start(self, seeds: np.ndarray, like: Array) -> Run:
        return self.driver.start(seeds, like)


class Engine(ABC):
    """Runs episodes. It keeps its workers and models warm until it is closed, and serves one caller.

    Attributes:
        name: `stock`, `native`, `warp` or `gymnasium`. Outcomes are comparable only under one name.
        resumes: Whether it goes on from a snapshot. Otherwise it runs that episode again from its seed.
    """

    name: str
    resumes = False

    def run(
        self,
        driver: Driver,
        seeds: Sequence[int] | np.ndarray,
        progress: Progress | None = None,
        stop_early: bool = True,
    ) -> Episodes:
        """Runs one episode for each seed, and returns them in the order given."""
        if len(seeds) == 0 or min(seeds) < 0 or max(seeds) > MAX_SEED:
            raise MarshalError(Code.BAD_PARAMETER, f"a probe needs at least one seed, each from 0 to {MAX_SEED}")
        return self._run(driver, np.asarray(seeds, np.int64), progress or (lambda _: None), stop_early)

    def run_saving(
        self, program: Program, start: np.ndarray | Snapshots, snapshot_at: Collection[int], progress: Progress
    ) -> tuple[Episodes, Snapshots]:
        """Runs episodes from their seeds, or on from snapshots taken under this name, and returns them in that order.

        It also returns snapshots at the start of the phases in `snapshot_at`, if it can take any of this task.
        """
        return self.run(program, start.seeds if isinstance(start, Snapshots) else start, progress), NO_SNAPSHOTS

    def warm_up(self, driver: Driver, episodes: int = 1, first_seed: int = 0) -> None:
        """Runs one control step of `episodes` episodes. Ask for one a worker to warm them all."""
        self.run(WarmUp(driver), first_seed + np.arange(episodes))

    @abstractmethod
    def _run(self, driver: Driver, seeds: np.ndarray, progress: Progress, stop_early: bool) -> Episodes: ...

    @abstractmethod
    def close(self) -> None:
        """Stops the workers and frees the models."""

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def program_of(driver: Driver) -> Program | None:
    """The program that `driver` is or warms up, if any."""
    inner = driver.driver if isinstance(driver, WarmUp) else driver
    return inner if isinstance(inner, Program) else None


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def physical(task: Task) -> Task:
    """A copy of `task` without the terms that only the rollout loop reads. Tasks that match can share a world."""
    return task.model_copy(update={"horizon": 1, "success": "any", "noise": Noise(), "action_delay": 0})


def share_out(seeds: np.ndarray, workers: int, batch: int) -> list[np.ndarray]:
    """Splits `seeds` into even batches of at most `batch`, as many for each worker as for any other."""
    count = workers * math.ceil(len(seeds) / (workers * batch))
    return np.array_split(seeds, min(count, len(seeds)))


def collect(futures: Sequence[Future[Episodes]], progress: Progress) -> Episodes:
    """Joins the results in the order submitted, whichever finishes first. A failure cancels the rest."""
    try:
        for future in as_completed(futures):
            progress(len(future.result()))
        return Episodes.join([future.result() for future in futures])
    finally:
        for future in futures:
            future.cancel()


def simulator_fault(seed: int, cause: str) -> MarshalError:
    """The error for an episode that cannot be scored."""
    return MarshalError(Code.PROBE_FAILED, f"the episode with seed {seed} cannot be scored: {cause}")
