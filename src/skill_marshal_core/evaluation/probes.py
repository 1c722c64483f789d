"""Runs probes, and caches each by everything that its outcomes depend on."""

from __future__ import annotations

from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.interim import Interim
from skill_marshal_core.evaluation.matchups import program_key
from skill_marshal_core.evaluation.probe_cache import ProbeCache
from skill_marshal_core.schema import digest_of
from skill_marshal_core.sim.engine import Engine
from skill_marshal_core.sim.engines import Engines, task_of
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.progress import Progress, Report, counting
from skill_marshal_core.sim.snapshots import Snapshots
from skill_marshal_core.sim.software import software_of
from skill_marshal_core.tasks.spec import Task


class Prober:
    """Runs the probes of one proposal or one command.

    It verifies a program before it gives any of its episodes, and again after simulating them.

    Attributes:
        simulated: Control steps run so far. A cached probe adds none.
        advance: Told how many more episodes of the stage are done.
        on_engine: Told a task's id and the engine that an attempt will use for it, before any episode runs.
        on_interim: Told where a sequential test stands, each time that it has looked.
    """

    def __init__(self, engines: Engines, engine: str, cache: Path | None, report: Report | None = None) -> None:
        self._engines, self._asked, self._cache = engines, engine, ProbeCache(cache)
        self._report = report or (lambda *_: None)
        self.advance: Progress = lambda _: None
        self.simulated = 0
        self.on_engine: Callable[[str, str], None] = lambda *_: None
        self.on_interim: Callable[[Interim], None] = lambda _: None

    def engine_for(self, task: Task | Program, episodes: int, stream: str = "") -> Engine:
        """The engine for both arms of a comparison. A study's `stream` keeps the one that it began on."""
        key = digest_of(["engine", stream, task_of(task).id, self._asked])
        engine = self._engines.choose((stream and self._cache.load(key)) or self._asked, offered(task), episodes).engine
        if stream:
            self._cache.save(key, engine.name)
        return engine

    def attempt_engine(self, task: Task | Program, episodes: int, used: str | None) -> Engine:
        """The engine for an attempt, which must be the one that it has `used` if it has begun."""
        engine, why = self._engines.choose(used or self._asked, offered(task), episodes)
        if used is None:
            self.on_engine(task_of(task).id, engine.name)
        elif engine.name != used:
            raise MarshalError(Code.PROBE_FAILED, f"the attempt began on {used}, which cannot go on with it: {why}")
        return engine

    def begin(self, stage: str, total: int) -> None:
        """Starts a stage of at most `total` episodes."""
        self.advance = counting(self._report, stage, total)

    def is_cached(self, engine: Engine, program: Program, seeds: np.ndarray) -> bool:
        return self._cache.load(_key(engine, program, seeds)) is not None

    def run(self, engine: Engine, program: Program, seeds: np.ndarray) -> Episodes:
        """The episodes of `seeds`, from the cache or else simulated and cached."""
        if (episodes := self.recall(engine, program, seeds)) is None:
            episodes, _ = self.simulate(engine, program, seeds)
            self.remember(engine, program, episodes)
        return episodes

    def simulate(
        self, engine: Engine, program: Program, start: np.ndarray | Snapshots, snapshot_at: Collection[int] = ()
    ) -> tuple[Episodes, Snapshots]:
        """Does `Engine.run_saving`, and counts its steps. Nothing is written."""
        program.verify()
        episodes, snapshots = engine.run_saving(program, start, snapshot_at, self.advance)
        program.verify()
        spared = start.steps if engine.resumes and isinstance(start, Snapshots) else 0
        self.simulated += int(episodes.steps.sum()) - spared
        return episodes, snapshots

    def recall(self, engine: Engine, program: Program, seeds: np.ndarray) -> Episodes | None:
        """The cached episodes of `seeds`, which then count as done, or None."""
        if (stored := self._cache.load(_key(engine, program, seeds))) is None:
            return None
        program.verify()
        self.advance(len(seeds))
        return Episodes.from_json(stored)

    def remember(self, engine: Engine, program: Program, episodes: Episodes) -> None:
        if program.pinned:
            self._cache.save(_key(engine, program, episodes.seeds), episodes.to_json())


def offered(work: Task | Program) -> Task | Program:
    """What to choose an engine for. The choice may try a program out in the background, so it gets no shared one."""
    return work.task if isinstance(work, Program) and work.shared else work


def _key(engine: Engine, program: Program, seeds: np.ndarray) -> str:
    return digest_of([program_key(program), seeds.tolist(), engine.name, software_of([program], engine.name)])
