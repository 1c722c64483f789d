"""`skill-marshal probe`."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from skill_marshal_core.api import probing
from skill_marshal_core.cli.options import (
    AtomicOption,
    ClusterOption,
    EngineOption,
    JsonOption,
    LibraryOption,
    NoCacheOption,
    ScenarioOption,
    WorkersOption,
)
from skill_marshal_core.cli.output import emit, progress_bars


def probe(
    composition: Annotated[str, typer.Argument(help="A composition's name or YAML file; with --atomic, a task's too.")],
    atomic: AtomicOption = None,
    episodes: Annotated[int, typer.Option(min=1, max=probing.MAX_EPISODES, help="How many to run.")] = 30,
    first_seed: Annotated[
        int, typer.Option(min=0, max=probing.MAX_FIRST_SEED, help="Seeds count up from this.")
    ] = 10_000,
    engine: EngineOption = "auto",
    workers: WorkersOption = 0,
    cluster: ClusterOption = "",
    no_cache: NoCacheOption = False,
    library: LibraryOption = None,
    as_json: JsonOption = False,
    scenario: ScenarioOption = "",
) -> None:
    """Run seeded episodes of a composition, or of one ECM alone."""
    with progress_bars() as report:
        how: dict[str, Any] = {"first_seed": first_seed, "engine": engine, "workers": workers, "cluster": cluster}
        found = probing.probe(
            composition, episodes, library, atomic=atomic, cache=not no_cache, report=report, scenario=scenario, **how
        )
    cost = "from the cache" if found.cached else f"{found.steps:,} steps in {found.seconds:.1f} s"
    measured = found.peak_force or found.peak_speed
    lines = [
        f"{found.composition}: {found.successes} of {episodes} succeeded ({found.successes / episodes:.0%})",
        f"reached: {', '.join(f'{name} {count}' for name, count in found.reached.items())}",
        *(
            f"{each.count} failed in {each.phase}, first on seed {each.seeds[0]}: {each.cause}"
            for each in found.failures
        ),
        f"peaks: {found.peak_force:.0f} N, {found.peak_speed:.2f} m/s" if measured else "peaks: none measured",
        f"{found.engine} engine, {cost}",
    ]
    emit(as_json, found.model_dump(), "\n".join(lines))
