"""`skill-marshal ranges`, which records the values that a composition's features take in simulation."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from skill_marshal_core.api.lookup import find_program
from skill_marshal_core.bridge.ranges import Range, Ranges
from skill_marshal_core.cli.options import JsonOption, LibraryOption
from skill_marshal_core.cli.output import check_writable, emit, progress_bars
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import write_file
from skill_marshal_core.sim.engines import require_simulator
from skill_marshal_core.sim.rollout import Moment, rollout


def _record_ranges(program: Program, episodes: int) -> Ranges:
    """Runs episodes from seed 0 up, and returns the range of each feature that the skills and predicates read."""
    require_simulator()
    from skill_marshal_core.sim.worlds import open_world

    world, layout = open_world(program.task), program.task.layout
    low, high = np.full(layout.width, np.inf), np.full(layout.width, -np.inf)

    def widen(moment: Moment) -> None:
        seen = moment.observed[moment.active]
        np.minimum(low, seen.min(axis=0), out=low)
        np.maximum(high, seen.max(axis=0), out=high)

    with progress_bars() as report:
        for first in range(0, episodes, world.batch):
            report("episodes", first, episodes)
            rollout(world, program, np.arange(first, min(first + world.batch, episodes)), watch=widen)
    if not np.isfinite(low).all():
        raise MarshalError(Code.BAD_CONFIG, f"no episode of '{program.composition.name}' got past its first step")
    low, high = np.floor(low * 1e4) / 1e4, np.ceil(high * 1e4) / 1e4
    features = {
        name: Range(low=tuple(low[where]), high=tuple(high[where]))
        for name, where in layout.slices.items()
        if name in program.features_read
    }
    return Ranges(task=program.task.name, episodes=episodes, features=features)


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
    recorded = _record_ranges(program, episodes)
    write_file(output, recorded.to_yaml().encode())
    shown = f"{output} has the ranges of {', '.join(recorded.features)}, over {episodes} episodes"
    emit(as_json, recorded.model_dump(mode="json"), [shown])
