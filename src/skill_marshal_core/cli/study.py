"""`skill-marshal study run` and `study analyze`, which repeat the paper's experiments on a user's own skills."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from skill_marshal_core.cli.options import ClusterOption, EngineOption, JsonOption, LibraryOption, WorkersOption
from skill_marshal_core.cli.output import check_writable, emit, progress_bars
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.library.library import library_folder
from skill_marshal_core.schema import validate
from skill_marshal_core.sim.cluster import open_engines

_DEFAULTS = Settings()


def run(
    file: Annotated[Path, typer.Argument(help="The study's YAML file.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for results and cache.")],
    engine: EngineOption = "auto",
    workers: WorkersOption = 0,
    cluster: ClusterOption = "",
    library: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record a study's episodes. Run it again to resume."""
    from skill_marshal_core.study.run import run_study
    from skill_marshal_core.study.spec import load_study

    study = load_study(file, library_folder(library))
    with open_engines(workers, cluster) as engines, progress_bars() as report:
        done = run_study(study, output, engines, engine, report)
    cost = f"{done.steps:,} steps simulated" if done.steps else "all from the cache"
    shown = f"{done.cells} cells of {done.episodes:,} episodes from {done.programs} distinct programs"
    emit(as_json, done._asdict(), [f"{done.outcomes}: {shown}", f"{done.engine} engine, {cost}"])


def analyze(
    paths: Annotated[list[Path], typer.Argument(help="Outcomes files, or the folders of runs.")],
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the report as one page.")] = None,
    tau: Annotated[float, typer.Option(help="The loss of success that is tolerated, in points.")] = _DEFAULTS.tau,
    resample: Annotated[
        bool, typer.Option("--resample", help="Take the episodes as the truth, and score all selectors on draws.")
    ] = False,
    draws: Annotated[int, typer.Option(min=1, max=10_000, help="Draws for each update, with --resample.")] = 500,
    probe_episodes: Annotated[
        int, typer.Option(min=1, max=100_000, help="Episodes in a resampled probe of the paper's selectors.")
    ] = _DEFAULTS.episodes,
    as_json: JsonOption = False,
) -> None:
    """Make the paper's tables and tests from recorded episodes."""
    from skill_marshal_core.report.study import summary, write_study_page
    from skill_marshal_core.study import analysis

    settings = validate(Settings, {"tau": tau, "episodes": probe_episodes}, "the options", Code.BAD_PARAMETER)
    if html is not None:
        check_writable(html)
    with progress_bars() as report:
        found = analysis.analyze(paths, settings, draws if resample else 0, report)
    if html is not None:
        write_study_page(found, html)
    emit(as_json, found, summary(found))
