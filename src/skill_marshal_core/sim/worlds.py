"""Opens the fastest world that one thread can step, for any task. Training uses it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numpy as np

from skill_marshal_core.sim.choice import decide
from skill_marshal_core.sim.hosted.world import HostedWorld
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.rollout import CameraWorld, Frame
from skill_marshal_core.sim.simulators import reference_world
from skill_marshal_core.sim.stock.world import SingleWorld, StockWorld
from skill_marshal_core.sim.warnings import route_warnings_to_log
from skill_marshal_core.tasks.simulators import SIMULATORS
from skill_marshal_core.tasks.spec import Task

if TYPE_CHECKING:
    from skill_marshal_core.sim.gym.world import GymnasiumWorld

SINGLE_WORLDS: dict[str, Callable[[Task], SingleWorld]] = {"stock": StockWorld, "hosted": HostedWorld}
"""The class for each `Decision.world` that runs one episode at a time."""


def why_not_native(task: Task) -> str | None:
    """Why only `stock` runs `task` exactly, or None. Unless it is a shipped task, the answer may take a short trial."""
    engine, _, reason = decide("native", task)
    return reason if engine != "native" else None


def open_world(task: Task, engine: str = "native") -> NativeWorld | Rows | GymnasiumWorld:
    """A world on the CPU that takes any number of seeds, and gives the outcomes of `engine` where that can run `task`.

    Its `batch` is the number of seeds at a time that runs fastest. `native` takes the place of `warp`.
    A matched task's has no reward and makes no spot checks. For a reward, pass the task through `with_reward`.
    """
    route_warnings_to_log()
    if SIMULATORS[task.simulator].engine:
        return cast("GymnasiumWorld", reference_world(task))
    kind = decide(engine, task).world
    return NativeWorld(task) if kind == "batched" else Rows(task, SINGLE_WORLDS[kind])


class Rows:
    """A batch made of worlds of one episode each. Each row costs an environment of its own, and gains no speed."""

    poll = 1
    batch = 1

    def __init__(self, task: Task, kind: Callable[[Task], SingleWorld]) -> None:
        self._task, self._kind = task, kind
        self._worlds: list[SingleWorld] = []
        self._frames: list[Frame] = []

    @property
    def hands(self) -> list[np.ndarray]:
        rows = (world.hands for world in self._worlds[: len(self._frames)])
        return [np.concatenate(hand) for hand in zip(*rows, strict=True)]

    def reset(self, seeds: np.ndarray) -> Frame:
        self._worlds += [self._kind(self._task) for _ in range(len(seeds) - len(self._worlds))]
        self._frames = [self._worlds[row].reset(seeds[row : row + 1]) for row in range(len(seeds))]
        return self._joined()

    def step(self, actions: np.ndarray, active: np.ndarray) -> Frame:
        for row in np.flatnonzero(active):
            self._frames[row] = self._worlds[row].step(actions[row : row + 1], active[row : row + 1])
        return self._joined()

    def images(self, name: str, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([cast(CameraWorld, self._worlds[row]).images(name, np.zeros(1, int)) for row in rows])

    def _joined(self) -> Frame:
        return Frame(*map(np.concatenate, zip(*self._frames, strict=True)))
