"""Runs seeded episodes of a composition, or of one ECM alone. `skill-marshal probe` prints its result."""

from __future__ import annotations

import time
from pathlib import Path

import numpy as np
from pydantic import Field

from skill_marshal_core.api.lookup import find_program
from skill_marshal_core.composition.failures import Failure
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.evidence import broken_reason, failures_of, phases_reached
from skill_marshal_core.evaluation.probes import Prober, offered
from skill_marshal_core.library.library import library_folder
from skill_marshal_core.library.records import Record
from skill_marshal_core.schema import Document, validate
from skill_marshal_core.sim.cluster import open_engines
from skill_marshal_core.sim.progress import Report

MAX_EPISODES, MAX_FIRST_SEED = 10**7, 2**62


class ProbeResult(Record):
    """What a probe found.

    Attributes:
        steps: Control steps simulated, which is 0 for a cached probe.
        seconds: The time for resets, policies and physics. Loading the simulator is `start_up_seconds`.
        outcomes: A 0 or 1 for each seed, in order.
        reached: How many episodes reached each phase.
        peak_force: In newtons.
        peak_speed: In metres a second.
        failures: The episodes that did not succeed, by phase and cause, the commonest first.
    """

    composition: str
    engine: str
    engine_reason: str
    episodes: int
    successes: int
    steps: int
    seconds: float
    start_up_seconds: float
    cached: bool
    first_seed: int
    outcomes: list[int]
    reached: dict[str, int]
    peak_force: float
    peak_speed: float
    failures: list[Failure] = Field(default_factory=list)


class _Sizes(Document):
    episodes: int = Field(ge=1, le=MAX_EPISODES)
    first_seed: int = Field(ge=0, le=MAX_FIRST_SEED)
    workers: int = Field(ge=0, le=1024)


def probe(
    composition: str | Path,
    episodes: int = 30,
    library: str | Path | None = None,
    *,
    atomic: str | Path | None = None,
    first_seed: int = 10_000,
    engine: str = "auto",
    workers: int = 0,
    cluster: str = "",
    cache: bool = True,
    report: Report | None = None,
    scenario: str = "",
) -> ProbeResult:
    """Runs `episodes` seeds, counted up from `first_seed`, on the live release.

    Args:
        composition: A deployed or shipped name, or a YAML file. With `atomic`, a task's too.
        library: The library's folder; by default `$SKILL_MARSHAL_LIBRARY`.
        atomic: An ECM that drives whole episodes alone. That needs no library.
        cache: Whether to read and write cached probes.
        report: Told the stage, the episodes done and their total.
        scenario: One of the composition's, to run in place of its nominal task.

    Returns:
        A result whose attributes are the keys of `skill-marshal probe --json`.

    Raises:
        MarshalError: The input is bad, a policy gave NaN, or the simulator failed.
    """
    given = {"episodes": episodes, "first_seed": first_seed, "workers": workers}
    sizes, folder = validate(_Sizes, given, "probe", Code.BAD_PARAMETER), library_folder(library)
    program = find_program(str(composition), None if atomic is None else Path(atomic), folder, scenario)
    seeds, began = sizes.first_seed + np.arange(sizes.episodes), time.perf_counter()
    with open_engines(sizes.workers, cluster) as engines:
        prober = Prober(engines, engine, folder / "probes" if cache and folder.is_dir() else None, report)
        prober.begin("episodes", len(seeds))
        chosen, why = engines.choose(engine, offered(program), len(seeds))
        if chosen.name != "warp" and not prober.is_cached(chosen, program, seeds):
            # One step on each worker loads the simulator, which `seconds` leaves out.
            chosen.warm_up(program, min(len(seeds), engines.workers), sizes.first_seed)
        started = time.perf_counter()
        result = prober.run(chosen, program, seeds)
        seconds = time.perf_counter() - started
    if reason := broken_reason(str(composition), result):
        raise MarshalError(Code.BAD_WEIGHTS, reason)
    return ProbeResult(
        composition=program.composition.name,
        engine=chosen.name,
        engine_reason=why,
        episodes=len(seeds),
        successes=result.successes,
        steps=prober.simulated,
        seconds=seconds,
        start_up_seconds=started - began,
        cached=prober.simulated == 0,
        first_seed=sizes.first_seed,
        outcomes=result.success.astype(int).tolist(),
        reached=phases_reached(program.composition, result),
        peak_force=float(result.peak_force.max()),
        peak_speed=float(result.peak_speed.max()),
        failures=failures_of(program.composition, result),
    )
