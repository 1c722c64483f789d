"""Runs episodes in this thread, for what their observations show and not for their outcomes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.sim.engines import require_simulator
from skill_marshal_core.sim.progress import Progress
from skill_marshal_core.sim.rollout import Moment, rollout


def observations(
    program: Program, seeds: np.ndarray, engine: str = "native", progress: Progress = lambda _: None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each episode, what its skills saw before each action (steps, width), and the position of the acting phase."""
    require_simulator()
    from skill_marshal_core.sim.worlds import open_world

    program.verify()
    world, moments = open_world(program.task, engine), []

    def keep(moment: Moment) -> None:
        moments.append((moment.active, moment.observed.copy(), moment.turn.phase % len(program.composition.phases)))

    with contextlib.closing(world) if hasattr(world, "close") else contextlib.nullcontext():
        for batch in np.split(seeds, range(world.batch, len(seeds), world.batch)):
            moments.clear()
            rollout(world, program, batch, watch=keep)
            progress(len(batch))
            if moments:
                active, seen, phases = (np.stack(each, axis=1) for each in zip(*moments, strict=True))
                yield from ((seen[row, acted], phases[row, acted]) for row, acted in enumerate(active) if acted.any())
