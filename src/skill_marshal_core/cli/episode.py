"""`skill-marshal episode`, which looks into an episode that the robot has recorded."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from skill_marshal_core.api.lookup import find_candidate
from skill_marshal_core.bridge.ranges import load_ranges
from skill_marshal_core.cli.offer_options import SkillOption
from skill_marshal_core.cli.options import JsonOption, LibraryOption
from skill_marshal_core.cli.output import check_writable, emit, progress_bars
from skill_marshal_core.errors import MarshalError
from skill_marshal_core.evaluation.matchups import Lineup
from skill_marshal_core.library.library import Library, library_folder
from skill_marshal_core.report.ranges import record_ranges

RecordingArgument = Annotated[Path, typer.Argument(metavar="MCAP", help="A file that the scheduler has recorded.")]
PageOption = Annotated[Path | None, typer.Option("--output", "-o", help="By default a page in this folder.")]


def plot(
    file: RecordingArgument,
    ranges: Annotated[
        str, typer.Option(metavar="YAML", help="From 'skill-marshal ranges', in place of simulating.")
    ] = "",
    episodes: Annotated[int, typer.Option(min=1, max=10**6, help="How many to simulate.")] = 100,
    output: PageOption = None,
    library: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Plot a robot's episode against the ranges of its features in simulation."""
    from skill_marshal_core.report.robot_episode import plot_against_ranges
    from skill_marshal_core.robot.recording import read_recording

    recording = read_recording(file)
    heading, output = recording.heading, output or Path(f"{file.stem}.html")
    check_writable(output)
    if ranges:
        (simulated := load_ranges(ranges)).check_fits(heading.composition.task.name, heading.composition.task.features)
    else:
        try:
            with Library(library_folder(library)) as opened:
                program = Lineup(heading.composition, heading.ecms).load(opened.objects)
        except MarshalError as error:
            raise MarshalError(error.code, f"its skills are needed to simulate it: {error}; or pass --ranges") from None
        with progress_bars() as report:
            simulated = record_ranges(program, episodes, report)
    found = plot_against_ranges(recording, simulated, output)
    data = {**recording.ending, "excursions": [each._asdict() for each in found], "path": str(output)}
    emit(as_json, data, [*(map(str, found) if found else ["every feature is within its range"]), f"wrote {output}"])


def compare(
    file: RecordingArgument,
    candidate: Annotated[Path, typer.Argument(help="The candidate ECM.")],
    skill: SkillOption = "",
    output: PageOption = None,
    as_json: JsonOption = False,
) -> None:
    """Feed a robot's observations to a candidate, and show where its actions differ."""
    from skill_marshal_core.report.robot_episode import compare_actions
    from skill_marshal_core.robot.recording import read_recording

    recording, output = read_recording(file), output or Path(f"{file.stem}-{candidate.stem}.html")
    check_writable(output)
    found = compare_actions(recording, *find_candidate(candidate, skill, recording.heading.composition), output)
    data = {"differences": [each._asdict() for each in found], "path": str(output)}
    emit(as_json, data, [*map(str, found), f"wrote {output}"])
