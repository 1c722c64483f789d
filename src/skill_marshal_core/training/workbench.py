"""Gives a training run its world, its checkpoint and its progress report."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import torch

from skill_marshal_core.sim.choice import with_reward
from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.sim.rollout import World
from skill_marshal_core.sim.worlds import open_world
from skill_marshal_core.tasks.spec import Task

if TYPE_CHECKING:
    from skill_marshal_core.sim.warp.engine import WarpEngine

FIRST_TRAINING_SEED = 1 << 40
"""Far above the seeds that the paper's probes use, and below those that `certified` draws."""
MAX_TRAINING_SEED = (1 << 20) - 1


@dataclass(frozen=True)
class Workbench:
    """The world, checkpoint and progress report of a training run.

    Attributes:
        engine: The name of the engine that `world` belongs to, for the record.
        serial: Each row of the world costs an environment and gains no speed, so one row should serve all seeds.
        checkpoint: Written after each round of episodes. A run that finds it goes on from there.
        report: Told the work done, the work in all, and the share of the last round's episodes that succeeded.
    """

    world: World
    engine: str = "native"
    serial: bool = False
    checkpoint: Path | None = None
    report: Callable[[int, int, float], None] = lambda done, total, success: None

    def keeping(self, checkpoint: Path | None, report: Callable[[int, int, float], None]) -> Workbench:
        """A copy with the same world, and the checkpoint and report of one run."""
        return replace(self, checkpoint=checkpoint, report=report)


@contextmanager
def open_workbench(task: Task, engine: str = "auto", rewarded: bool = True) -> Iterator[Workbench]:
    """Opens a workbench on `engine`, or on `stock` if only that supports `task`.

    A round is too small to pay on a GPU, so `auto` is `native`. torch gets one thread, so that a run repeats exactly.

    Args:
        rewarded: Whether the run needs robosuite's shaped reward, as SAC does. That keeps a user's own task hosted.
    """
    task = with_reward(task, "training") if rewarded else task
    with Engines(workers=1) as engines:
        chosen, _ = engines.choose("native" if engine == "auto" else engine, task, episodes=1)
        torch.set_num_threads(1)
        if chosen.name == "warp":
            with cast("WarpEngine", chosen).lend(task) as world:
                yield Workbench(world, chosen.name)
        else:
            local = open_world(task, chosen.name)
            yield Workbench(local, chosen.name, serial=local.batch == 1)


def episode_seeds(seed: int, first: int, count: int) -> np.ndarray:
    """The scenes of a run's episodes from number `first` on. No probe uses them."""
    return FIRST_TRAINING_SEED + (seed << 20) + first + np.arange(count)
