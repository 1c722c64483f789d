"""`skill-marshal study run` and `study analyze`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from skill_marshal_core.cli import common
from skill_marshal_core.library.library import library_folder
from skill_marshal_core.sim.cluster import open_engines


def run(
    file: Annotated[Path, typer.Argument(help="The study's YAML file.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for results and cache.")],
    engine: common.EngineOption = "auto",
    workers: common.WorkersOption = 0,
    cluster: common.ClusterOption = "",
    library: common.LibraryOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Record a study's episodes. Run it again to resume."""
    from skill_marshal_core.study.run import run_study
    from skill_marshal_core.study.spec import load_study

    study = load_study(file, library_folder(library))
    with open_engines(workers, cluster) as engines, common.progress_bars() as report:
        done = run_study(study, output, engines, engine, report)
    cost = f"{done.steps:,} steps simulated" if done.steps else "all from the cache"
    shown = f"{done.cells} cells of {done.episodes:,} episodes from {done.programs} distinct programs"
    common.emit(as_json, done._asdict(), f"{done.outcomes}: {shown}\n{done.engine} engine, {cost}")


def register(app: typer.Typer) -> None:
    study = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Run and analyze the paper's study.")
    study.command()(run)
    app.add_typer(study, name="study")
