"""Times MuJoCo alone: `mj_step` on robosuite's own model, along the trajectories of a native probe."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skill_marshal_core.sim.engine import share_out
from skill_marshal_core.sim.joints import shared_joints
from skill_marshal_core.sim.native import kernel
from skill_marshal_core.sim.native.world import DEFAULT_BATCH, NativeWorld
from skill_marshal_core.sim.rollout import Frame, rollout
from skill_marshal_core.sim.scene.store import load_scene
from skill_marshal_core.sim.seeding import episode_rng, variant_of
from skill_marshal_core.sim.stock.environment import load_variant, make_environment, reseed
from skill_marshal_core.tasks.driver import Driver
from skill_marshal_core.tasks.spec import Task


class Replayed(NamedTuple):
    """One episode under bare `mj_step`.

    Attributes:
        seconds: CPU time in the stepping loop, which has no controller, policy, reset or Python.
        strayed: The most that `qpos` differed from the recording at the end of a control step.
    """

    steps: int
    seconds: float
    strayed: float


def replay(driver: Driver, seeds: np.ndarray) -> Iterator[Replayed]:
    """Records the native episode of each seed, and replays its motor commands."""
    env, scene = make_environment(driver.task), load_scene(driver.task)
    recorder, loaded = _Recorder(driver.task), None
    qpos, qvel = shared_joints(scene.model, env.sim.model._model)
    columns = np.array([[0] * len(qpos) + [1] * len(qvel), [*qpos, *qvel]])
    for batch in share_out(np.array(sorted(seeds, key=variant_of)), 1, DEFAULT_BATCH):
        rollout(recorder, driver, batch)
        for seed, states, trace in zip(batch, recorder.states, recorder.traces, strict=True):
            if loaded is None or (scene.varying and loaded != variant_of(seed)):
                load_variant(env, loaded := variant_of(seed))
            reseed(env, episode_rng(seed))
            env.reset()
            model, data = env.sim.model._model, env.sim.data._data
            fields = np.array([array.ctypes.data for array in (data.qpos, data.qvel, data.ctrl)])
            arguments = (model._address, data._address, fields, columns)
            path, commands = np.array(states), np.reshape(trace, (-1, *recorder.world.trace.shape[1:]))
            # An empty path has Numba compile the loop before the clock starts.
            kernel.replay(*arguments, path[:0], commands[:0])
            started = time.thread_time()
            strayed = kernel.replay(*arguments, path, commands)
            yield Replayed(len(commands), time.thread_time() - started, strayed)


class _Recorder:
    """A native world that keeps each row's states and motor commands."""

    poll = 1

    def __init__(self, task: Task) -> None:
        self.world = NativeWorld(task, traced=True)

    def reset(self, seeds: np.ndarray) -> Frame:
        frame = self.world.reset(seeds)
        self.states = [[self._state(row)] for row in range(len(seeds))]
        self.traces: list[list[np.ndarray]] = [[] for _ in seeds]
        return frame

    def step(self, actions: np.ndarray, active: np.ndarray) -> Frame:
        frame = self.world.step(actions, active)
        for row in np.flatnonzero(active):
            self.states[row].append(self._state(row))
            self.traces[row].append(self.world.trace[row].copy())
        return frame

    def _state(self, row: int) -> np.ndarray:
        return np.concatenate([self.world.datas[row].qpos, self.world.datas[row].qvel])
