"""`skill-marshal ranges`, which records the values that a composition's features take in simulation."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from skill_marshal_core.api.lookup import find_program
from skill_marshal_core.cli.options import JsonOption, LibraryOption
from skill_marshal_core.cli.output import check_writable, emit, progress_bars
from skill_marshal_core.files import write_file
from skill_marshal_core.report.ranges import record_ranges


def ranges(
    composition: Annotated[str, typer.Argument(help="A composition's name or YAML file.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The YAML file to write.")],
    episodes: Annotated[int, typer.Option(min=1, max=10**6, help="How many to run.")] = 200,
    library: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record the simulated ranges of a composition's features.

    The robot bridge's shadow mode compares a real robot's with them.
    """
    program = find_program(composition, None, library)
    check_writable(output)
    with progress_bars() as report:
        recorded = record_ranges(program, episodes, report)
    write_file(output, recorded.to_yaml().encode())
    shown = f"{output} has the ranges of {', '.join(recorded.features)}, over {episodes} episodes"
    emit(as_json, recorded.model_dump(mode="json"), [shown])
