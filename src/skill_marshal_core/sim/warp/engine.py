"""The `warp` engine, which runs as many episodes at once in MuJoCo Warp as the device holds."""

from __future__ import annotations

import dataclasses
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from skill_marshal_core.arrays import Array
from skill_marshal_core.errors import BadArgumentError
from skill_marshal_core.sim.engine import Engine, physical, simulator_fault
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.matched.spot_check import SpotChecks
from skill_marshal_core.sim.progress import Progress
from skill_marshal_core.sim.rollout import Frame, World, rollout
from skill_marshal_core.sim.scene.store import scene_key
from skill_marshal_core.sim.warp.buffers import FULL, BufferFull, Buffers
from skill_marshal_core.sim.warp.compilation import Compiler
from skill_marshal_core.sim.warp.device import on_device
from skill_marshal_core.sim.warp.simulator import MOST_WORLDS
from skill_marshal_core.sim.warp.world import WarpWorld
from skill_marshal_core.tasks.driver import Driver
from skill_marshal_core.tasks.spec import Task

_LOG = logging.getLogger("skill_marshal.sim")
_KEPT_WORLDS = 2
_LENT_WORLDS = 1024
_RERUNS = 2
"""Rounding alone can fail the solver, and on a GPU it differs from run to run. A true blow-up comes back."""
_LARGEST_BUFFER = 8192
"""No sound state of these scenes needs more of anything."""


class _Checked(WarpWorld):
    """A world that raises in the step that meets a fault, so that it gives no damaged frame."""

    def reset(self, seeds: np.ndarray) -> Frame:
        if len(seeds) > self.capacity:
            raise BadArgumentError(f"warp takes at most {self.capacity:,} episodes at a time here")
        return super().reset(seeds)

    def step(self, actions: Array, active: Array) -> Frame:
        frame = super().step(actions, active)
        self.check()
        return frame


def _sound_rollout(
    world: WarpWorld,
    checks: SpotChecks,
    driver: Driver,
    seeds: np.ndarray,
    progress: Progress,
    stop_early: bool,
    reruns: int = _RERUNS,
) -> Episodes:
    """Runs one batch, and replaces each episode that blew up by its rerun."""
    recorded = checks.record(world, driver, len(seeds))
    episodes = rollout(recorded, driver, seeds, stop_early, lambda _: progress(0))
    if not reruns:
        world.check()
    rows = world.blown_up()
    checks.review(recorded, driver, episodes, set(rows.tolist()))
    if rows.size:
        _LOG.warning("episodes blew up and run again: %d, the first with seed %d", len(rows), seeds[rows[0]])
        again = _sound_rollout(world, checks, driver, seeds[rows], progress, stop_early, reruns - 1)
        order = np.arange(len(seeds))
        order[rows] = len(seeds) + np.arange(len(rows))
        return Episodes.join([episodes, again])[order]
    return episodes


class WarpEngine(Engine):
    """Runs episodes in MuJoCo Warp.

    On a GPU the order of sums varies, so a few seeds end differently from one run to the next.

    Attributes:
        spot_checks: What compares some episodes of a task that has a `goal` with robosuite.
    """

    name = "warp"

    def __init__(self, compiler: Compiler, batch: int = MOST_WORLDS, buffers: Buffers | None = None) -> None:
        """Prepares to run on the compiler's device. `batch` caps the worlds; `buffers` replaces the first guess."""
        self._compiler, self._batch, self._first_buffers = compiler, batch, buffers
        self._buffers: dict[str, Buffers] = {}
        self._worlds: dict[str, WarpWorld] = {}
        self.spot_checks = SpotChecks()

    def _run(self, driver: Driver, seeds: np.ndarray, progress: Progress, stop_early: bool) -> Episodes:
        task = driver.task
        if compilation := self._compiler.pending(task):
            compilation.wait(lambda: progress(0))
        parts = []
        with on_device(self._compiler.device):
            while len(seeds):
                try:
                    parts.append(self._run_some(driver, seeds, progress, stop_early))
                except BufferFull as full:
                    self._grow(task, full)
                    continue
                seeds = seeds[len(parts[-1]) :]
                progress(len(parts[-1]))
        return Episodes.join(parts)

    @contextmanager
    def lend(self, task: Task) -> Iterator[World]:
        """Opens a world for the caller's own loop. Nothing is rerun, so it has ample room, and overflow raises."""
        if compilation := self._compiler.pending(task):
            compilation.wait(lambda: None)
        with on_device(self._compiler.device):
            try:
                yield _Checked(
                    task, self._first_buffers or Buffers.first_guess(task).grown(FULL), min(self._batch, _LENT_WORLDS)
                )
            except BufferFull as full:
                raise simulator_fault(full.seed, f"MuJoCo Warp flagged {full}; use the native engine") from None

    def _run_some(self, driver: Driver, seeds: np.ndarray, progress: Progress, stop_early: bool) -> Episodes:
        """Runs the first of the even batches that `seeds` need."""
        world = self._world(driver.task)
        count = math.ceil(len(seeds) / math.ceil(len(seeds) / world.capacity))
        episodes = _sound_rollout(world, self.spot_checks, driver, seeds[:count], progress, stop_early)
        floats = {name: getattr(episodes, name).astype(float) for name in ("reward", "peak_force", "peak_speed")}
        return dataclasses.replace(episodes, **floats)

    def _world(self, task: Task) -> WarpWorld:
        """The world of `task`, which is made unless it is among those used last."""
        key = physical(task).id
        if key not in self._worlds:
            while len(self._worlds) >= _KEPT_WORLDS:
                del self._worlds[next(iter(self._worlds))]
            buffers = self._buffers.setdefault(scene_key(task), self._first_buffers or Buffers.first_guess(task))
            self._worlds[key] = WarpWorld(task, buffers, self._batch)
        self._worlds[key] = self._worlds.pop(key)
        return self._worlds[key]

    def _grow(self, task: Task, full: BufferFull) -> None:
        before = self._buffers[scene_key(task)]
        after = before.grown(full.flags)
        if after == before or max(after) > _LARGEST_BUFFER:
            raise simulator_fault(full.seed, f"MuJoCo Warp flagged {full}, and more room does not help") from None
        _LOG.info("a batch of %s overflowed (%s), so it runs again with %s", task.name, full, after)
        self._buffers[scene_key(task)] = after
        del self._worlds[physical(task).id]

    def close(self) -> None:
        self._worlds.clear()
