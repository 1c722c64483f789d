"""Measures a camera probe beside plain robosuite, which renders at every step."""

from __future__ import annotations

import contextlib
import time
from typing import NamedTuple

import numpy as np

from skill_marshal_core.bench.speed import FIRST_SEED, Rate, first_seeds, require_steps
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.sim.progress import Report, counting
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.sim.seeding import VARIANTS
from skill_marshal_core.sim.stock.plain import PlainWorld


class CameraSpeeds(NamedTuple):
    """The rates of one program, in the CPU time of all threads, the renderer's among them.

    Attributes:
        engine: The one behind `probe`, which is `native` unless only `stock` runs the task.
        start_up: The CPU seconds before the probe, for loading the models and the renderer.
    """

    plain: Rate
    probe: Rate
    engine: str
    start_up: float


def measure_cameras(program: Program, episodes: int, plain_episodes: int, report: Report) -> CameraSpeeds:
    """Times `program` in a probe with one worker, and in plain robosuite.

    The two take turns, since a shared core's speed changes. robosuite keeps one model, which spares it rebuilding.
    """
    task, plain, probe = program.task, np.zeros(2), np.zeros(2)
    progress = counting(report, f"{task.name}: cameras", episodes + plain_episodes)
    with Engines(workers=1) as engines:
        started = time.process_time()
        engine = engines.choose("native", task, episodes).engine
        engine.warm_up(program, min(episodes, VARIANTS), FIRST_SEED)
        start_up = time.process_time() - started
        with contextlib.closing(PlainWorld(task)) as world:
            world.reset(first_seeds(1))
            for turn, seeds in enumerate(np.array_split(first_seeds(episodes), plain_episodes)):
                started = time.process_time()
                steps = rollout(world, program, first_seeds(1) + turn * VARIANTS).steps.sum()
                plain += steps, time.process_time() - started
                progress(1)
                if len(seeds):
                    started = time.process_time()
                    probe += engine.run(program, seeds, progress).steps.sum(), time.process_time() - started
    return CameraSpeeds(_rate(plain_episodes, plain), _rate(episodes, probe), engine.name, start_up)


def _rate(episodes: int, total: np.ndarray) -> Rate:
    return Rate(episodes, require_steps(int(total[0])), float(total[1]))
