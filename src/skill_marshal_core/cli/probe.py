"""`skill-marshal probe`."""

from __future__ import annotations

import time
from typing import Annotated

import numpy as np
import typer

from skill_marshal_core.api.lookup import find_program
from skill_marshal_core.cli.options import (
    AtomicOption,
    ClusterOption,
    EngineOption,
    JsonOption,
    LibraryOption,
    NoCacheOption,
    WorkersOption,
)
from skill_marshal_core.cli.output import emit, progress_bars
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.evidence import broken_reason, phases_reached
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.library.library import library_folder
from skill_marshal_core.sim.cluster import open_engines


def probe(
    composition: Annotated[str, typer.Argument(help="A composition's name or YAML file; with --atomic, a task's too.")],
    atomic: AtomicOption = None,
    episodes: Annotated[int, typer.Option(min=1, max=10**7, help="How many to run.")] = 30,
    first_seed: Annotated[int, typer.Option(min=0, max=2**62, help="Seeds count up from this.")] = 10_000,
    engine: EngineOption = "auto",
    workers: WorkersOption = 0,
    cluster: ClusterOption = "",
    no_cache: NoCacheOption = False,
    library: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run seeded episodes of a composition, or of one ECM alone."""
    program = find_program(composition, atomic, library)
    folder, seeds = library_folder(library), first_seed + np.arange(episodes)
    cache = None if no_cache or not folder.is_dir() else folder / "probes"
    began = time.perf_counter()
    with open_engines(workers, cluster) as engines, progress_bars() as report:
        prober = Prober(engines, engine, cache, report)
        prober.begin("episodes", episodes)
        chosen, why = engines.choose(engine, program.task, episodes)
        if chosen.name != "warp" and not prober.is_cached(chosen, program, seeds):
            # One step on each worker loads the simulator, which `seconds` leaves out.
            chosen.warm_up(program, min(episodes, engines.workers))
        started = time.perf_counter()
        result = prober.run(chosen, program, seeds)
        seconds = time.perf_counter() - started
    if reason := broken_reason(composition, result):
        raise MarshalError(Code.BAD_WEIGHTS, reason)

    reached = phases_reached(program.composition, result)
    data = {
        "composition": program.composition.name,
        "engine": chosen.name,
        "engine_reason": why,
        "episodes": episodes,
        "successes": result.successes,
        "steps": prober.simulated,
        "seconds": seconds,
        "start_up_seconds": started - began,
        "cached": prober.simulated == 0,
        "first_seed": first_seed,
        "outcomes": result.success.astype(int).tolist(),
        "reached": reached,
        "peak_force": float(result.peak_force.max()),
        "peak_speed": float(result.peak_speed.max()),
    }
    cost = f"{prober.simulated:,} steps in {seconds:.1f} s" if prober.simulated else "from the cache"
    lines = [
        f"{program.composition.name}: {result.successes} of {episodes} succeeded ({result.successes / episodes:.0%})",
        f"reached: {', '.join(f'{name} {count}' for name, count in reached.items())}",
        f"peaks: {data['peak_force']:.0f} N, {data['peak_speed']:.2f} m/s",
        f"{chosen.name} engine, {cost}",
    ]
    emit(as_json, data, "\n".join(lines))
