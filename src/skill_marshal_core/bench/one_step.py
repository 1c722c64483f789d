"""Compares a fast engine with stock one control step at a time.

Contact is chaotic, so whole trajectories part even when both engines are right. Here stock leads,
and before each step the fast engine is put in stock's state and given the same action.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from skill_marshal_core.arrays import Array, place, to_host
from skill_marshal_core.bench.speed import require_steps
from skill_marshal_core.sim.hosted.world import HostedWorld
from skill_marshal_core.sim.joints import shared_joints
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.progress import Progress
from skill_marshal_core.sim.rollout import Frame, rollout
from skill_marshal_core.sim.scene.store import load_scene, unsupported
from skill_marshal_core.sim.stock.world import StockWorld
from skill_marshal_core.sim.warp import gpu
from skill_marshal_core.tasks.driver import Driver
from skill_marshal_core.tasks.features import Layout
from skill_marshal_core.tasks.geometry import from_mujoco
from skill_marshal_core.tasks.spec import Task

_RATES = ("_vel", "_qvel", "_acc", "proprio-state")
"""Features that hold derivatives. A substep of 2 ms makes their errors 500 or 250,000 times a position's."""


@dataclass(frozen=True)
class StepErrors:
    """Absolute differences from stock, with one row for each control step.

    Attributes:
        joints: (steps,) The largest in `qpos`, free joints included.
        features: (steps, width)
        reward: (steps,) Zeros unless `rewarded`.
        flags: (steps,) Whether the success flags differ.
        start: The largest in any feature straight after a reset.
        rewarded: Whether the fast engine has a reward. It has none for a matched task.
    """

    task: Task
    joints: np.ndarray
    features: np.ndarray
    reward: np.ndarray
    force: np.ndarray
    flags: np.ndarray
    start: float
    rewarded: bool = True

    @property
    def poses(self) -> np.ndarray:
        """The largest error (steps,) in any feature that is not a velocity or an acceleration."""
        names = [name for name in self.task.features if not name.endswith(_RATES)]
        return self.features[:, self.task.layout.columns(names)].max(axis=1, initial=0.0)


def step_errors(
    driver: Driver, seeds: Iterable[int], engine: str = "native", progress: Progress | None = None
) -> StepErrors:
    """The errors of `engine`, `native` or `warp`, along the stock episodes of `seeds`."""
    with _fast_world(driver.task, engine) as fast:
        shadowed = _Shadowed(driver.task, fast)
        for seed in seeds:
            rollout(shadowed, driver, np.array([seed]))
            if progress:
                progress(1)
    require_steps(len(shadowed.rows))
    joints, features, reward, force, flags = map(np.array, zip(*shadowed.rows, strict=True))
    rewarded = isinstance(fast, HostedWorld) or not load_scene(driver.task).matched
    return StepErrors(driver.task, joints, features, reward * rewarded, force, flags, shadowed.start, rewarded)


def feature_errors(layout: Layout, stock: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The absolute differences of two rows of features.

    robosuite gives some quaternions the sign that makes w positive, so near w = 0 rounding decides it. One of the
    other sign is off by the size of both w, which still shows a sign that is truly wrong. The same goes for its
    copy in a joined feature such as `object-state`.
    """
    errors = abs(stock - other)
    for name, where in layout.slices.items():
        if "quat" in name and layout.sizes[name] == 4 and stock[where] @ other[where] < 0:
            turned = abs(stock[where] + other[where])
            turned[3] = abs(stock[where][3]) + abs(other[where][3])
            for start in np.flatnonzero((sliding_window_view(other, 4) == other[where]).all(axis=1)):
                errors[start : start + 4] = turned
    return errors


@contextlib.contextmanager
def _fast_world(task: Task, engine: str) -> Iterator[Any]:
    if engine == "native":
        yield HostedWorld(task) if unsupported(task) else NativeWorld(task)
        return
    from skill_marshal_core.sim.warp.buffers import Buffers
    from skill_marshal_core.sim.warp.device import on_device
    from skill_marshal_core.sim.warp.world import WarpWorld

    with on_device("cpu" if gpu.why_no_gpu() else gpu.DEVICE):
        world = WarpWorld(task, Buffers.first_guess(task), 1)
        yield world
        world.check()


class _Shadowed:
    """A stock world that steps a fast one from the same state, and records their differences."""

    poll = 1

    def __init__(self, task: Task, fast: Any) -> None:
        self._stock, self._fast, self._layout = StockWorld(task), fast, task.layout
        model = fast.env.sim.model._model if isinstance(fast, HostedWorld) else load_scene(task).model
        self._qpos, self._qvel = shared_joints(model, self._stock.env.sim.model._model)
        self.rows: list[tuple[Any, ...]] = []
        self.start = 0.0

    def reset(self, seeds: np.ndarray) -> Frame:
        frame, self._like = self._stock.reset(seeds), self._fast.reset(seeds).features
        errors = feature_errors(self._layout, frame.features[0], to_host(self._like)[0])
        self.start = float(np.maximum(self.start, errors.max()))
        return frame

    def step(self, actions: np.ndarray, active: np.ndarray) -> Frame:
        data = self._stock.env.sim.data._data
        for name, where in (("qpos", self._qpos), ("qvel", self._qvel), ("qacc_warmstart", self._qvel)):
            self._state(name)[:] = place(getattr(data, name)[where], self._like)
        if not isinstance(self._fast, HostedWorld):
            # Some features hold an object's pose of the step before.
            self._fast.reader.rules.remember(self._stock_pose)
        frame = self._stock.step(actions, active)
        other = Frame(*map(to_host, self._fast.step(place(actions, self._like), place(active, self._like))))
        self.rows.append(
            (
                abs(data.qpos[self._qpos] - to_host(self._state("qpos"))).max(),
                feature_errors(self._layout, frame.features[0], other.features[0]),
                abs(frame.reward - other.reward)[0],
                abs(frame.force - other.force)[0],
                (frame.success != other.success)[0],
            )
        )
        return frame

    def _stock_pose(self, name: str) -> tuple[Array, Array]:
        body = self._stock.env.sim.data._data.body(name)
        return place(body.xpos[None].copy(), self._like), place(from_mujoco(body.xquat[None]), self._like)

    def _state(self, name: str) -> Any:
        fast = self._fast
        if isinstance(fast, HostedWorld):
            return getattr(fast.env.sim.data, name)
        return getattr(fast.datas[0], name) if isinstance(fast, NativeWorld) else fast.rows[name][0]
