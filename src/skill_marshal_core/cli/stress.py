"""`skill-marshal stress`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from skill_marshal_core.api import probing
from skill_marshal_core.api.lookup import find_candidate, find_program
from skill_marshal_core.api.stressing import plan_sweeps, run_sweeps
from skill_marshal_core.cli.offer_options import SkillOption
from skill_marshal_core.cli.options import (
    ClusterOption,
    EngineOption,
    JsonOption,
    LibraryOption,
    NoCacheOption,
    WorkersOption,
)
from skill_marshal_core.cli.output import check_writable, emit, progress_bars
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import BadArgumentError
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.library.library import library_folder
from skill_marshal_core.report.stress import write_stress_page
from skill_marshal_core.sim.cluster import open_engines


def stress(
    composition: Annotated[str, typer.Argument(help="A composition's name or YAML file.")],
    candidate: Annotated[Path | None, typer.Option(metavar="FILE", help="An ECM to set beside the release.")] = None,
    skill: SkillOption = "",
    sweep: Annotated[
        list[str] | None, typer.Option(metavar="NAME[=A,B]", help="Sweep only this, at these values. Repeat for more.")
    ] = None,
    episodes: Annotated[int, typer.Option(min=1, max=10**6, help="For each point.")] = 32,
    first_seed: Annotated[
        int, typer.Option(min=0, max=probing.MAX_FIRST_SEED, help="Seeds count up from this.")
    ] = 10_000,
    output: Annotated[Path, typer.Option("--output", "-o", help="The page of plots.")] = Path("stress.html"),
    engine: EngineOption = "auto",
    workers: WorkersOption = 0,
    cluster: ClusterOption = "",
    no_cache: NoCacheOption = False,
    library: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Sweep noise, delay, dynamics and light, and plot where success breaks down."""
    folder = library_folder(library)
    programs = {"release": (live := find_program(composition, None, folder))}
    if candidate:
        skill, ecm = find_candidate(candidate, skill, live.composition)
        programs["candidate"] = Program(live.composition, {**live.ecms, skill: ecm})
    elif skill:
        raise BadArgumentError("--skill goes with --candidate FILE")
    sweeps = plan_sweeps(live, dict(map(_read_sweep, sweep or ())))
    check_writable(output)
    with progress_bars() as report, open_engines(workers, cluster) as engines:
        prober = Prober(engines, engine, None if no_cache else folder / "probes", report)
        result = run_sweeps(programs, sweeps, first_seed + np.arange(episodes), prober)
    write_stress_page(result, output)
    emit(as_json, {**result.model_dump(mode="json"), "path": str(output)}, [*result.lines(), f"wrote {output}"])


def _read_sweep(text: str) -> tuple[str, list[float]]:
    name, _, values = text.partition("=")
    try:
        return name.strip(), [float(each) for each in values.split(",") if values]
    except ValueError:
        raise BadArgumentError(f"--sweep takes NAME, or NAME=A,B with numbers; got '{text}'") from None
