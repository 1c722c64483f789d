"""The robosuite environment that a batched task is checked against, and that draws the starts that a batch cannot."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from skill_marshal_core.sim.engine import physical, simulator_fault
from skill_marshal_core.sim.hosted.stage import Stages, edited_look, looks_of
from skill_marshal_core.sim.joints import shared_joints
from skill_marshal_core.sim.matched.obstacles import obstacle_in_episode
from skill_marshal_core.sim.matched.recording import Trajectory
from skill_marshal_core.sim.scene.export import start_of
from skill_marshal_core.sim.scene.store import load_scene
from skill_marshal_core.sim.stock.environment import ENVIRONMENT_LOCK
from skill_marshal_core.sim.stock.goal_check import GoalCheck
from skill_marshal_core.sim.stock.posing import put_in
from skill_marshal_core.tasks.spec import Task

TOLERANCE = 1e-4
"""Absolute and relative. `warp` works in float32."""
_REMEDY = "remove the task's 'goal' to run it hosted"


def reference_for(task: Task) -> Reference:
    """The reference of a batched task, which a process builds once."""
    with ENVIRONMENT_LOCK:
        return _reference(physical(task).to_bytes())


@functools.lru_cache(maxsize=4)
def _reference(stored: bytes) -> Reference:
    return Reference(Task.model_validate_json(stored))


class Reference:
    """A robosuite environment that is put in a batched episode's states, and never steps. Thread-safe."""

    def __init__(self, task: Task) -> None:
        self._task, self._scene = task, load_scene(task)
        # A stage for each variant pays only if every episode needs one.
        self._stages = Stages(task, keep=self._scene.tables.own_reset)
        self._qpos, self._qvel = shared_joints(self._scene.model, self._stages.first.env.sim.model._model)
        self._stages.first.reset(0)

    def start(self, seed: int) -> np.ndarray:
        """What `Placement.draw` would give for `seed`, from the environment's own reset."""
        with ENVIRONMENT_LOCK:
            return start_of(self._reset(seed), self._scene.tables.placement.fixtures)

    def looks(self, seed: int) -> dict[str, np.ndarray]:
        """The colours, lights and cameras that the environment's own reset leaves in the model for `seed`."""
        with ENVIRONMENT_LOCK:
            return looks_of(self._reset(seed))

    def compare(self, seed: int, path: Trajectory) -> None:
        """Compares an episode's start, features and goal with robosuite's.

        Raises:
            MarshalError: One differs. The message names it, the seed and the step.
        """
        with ENVIRONMENT_LOCK:
            env = self._reset(seed)
            looks = looks_of(env) if self._task.cameras else {}
            if path.first_step == 0 and not _close(path.qpos[0], env.sim.data.qpos[self._qpos]).all():
                raise simulator_fault(seed, f"robosuite starts it elsewhere; {_REMEDY}")
            # Some features hold a pose of the step before, and are zero where there is none.
            env._obs_cache = {}
            observation = self._observe(env, path, 0)
            if path.first_step == 0:
                self._compare_features(seed, 0, observation, path.features[0])
            goal = GoalCheck(env, self._task.goal, seed)
            for row in range(1, len(path.qpos)):
                self._compare_features(seed, path.first_step + row, self._observe(env, path, row), path.features[row])
                goal.check(path.first_step + row, bool(path.success[row]))
            if looks:
                self._compare_looks(seed, env, looks)

    def first_doubted(self, states: Trajectory, rows: Iterable[int]) -> int | None:
        """The first of the `rows` of `states` in which robosuite's flag differs from the goal, or None.

        It is quick because it makes no reset. So it lacks what is a seed's own, and only `compare` can tell a fault.
        """
        with ENVIRONMENT_LOCK:
            env = self._stages.first.env
            for row in rows:
                self._put(env, states, row)
                if bool(env._check_success()) != states.success[row]:
                    return row
        return None

    def _reset(self, seed: int) -> Any:
        stage = self._stages.for_seed(seed)
        stage.reset(seed)
        if self._scene.matched:
            obstacle = obstacle_in_episode(stage.env, stage.built, self._scene.tables.placement.fixtures)
            if obstacle or stage.env.sim.data.qvel.any():
                raise simulator_fault(seed, f"{obstacle or 'it starts in motion'}; {_REMEDY}")
        return stage.env

    def _observe(self, env: Any, path: Trajectory, row: int) -> dict[str, Any]:
        self._put(env, path, row)
        return dict(env._get_observations(force_update=True))

    def _put(self, env: Any, path: Trajectory, row: int) -> None:
        data = env.sim.data._data
        data.qpos[self._qpos], data.qvel[self._qvel] = path.qpos[row], path.qvel[row]
        data.qacc[self._qvel] = path.qacc[row]
        put_in(env, data.qpos.copy(), data.qvel.copy(), data.qacc.copy(), env.model_timestep)

    def _compare_looks(self, seed: int, env: Any, first: dict[str, np.ndarray]) -> None:
        # Wipe, for one, changes colours as it works out its reward.
        env.reward(np.zeros(env.action_dim))
        if name := edited_look(env, first):
            cause = f"{type(env).__name__} edits its model's {name} in an episode, which a batch's images lack"
            raise simulator_fault(seed, f"{cause}; {_REMEDY}")

    def _compare_features(self, seed: int, step: int, observation: dict[str, Any], found: np.ndarray) -> None:
        if absent := [name for name in self._task.features if name not in observation]:
            raise simulator_fault(seed, f"it has no feature '{absent[0]}'; list only those that all episodes have")
        expected = np.concatenate([np.ravel(observation[name]) for name in self._task.features], dtype=float)
        wrong = ~_close(found, expected)
        if wrong.any() and (wrong := wrong & ~_turned_over(found, expected)).any():
            name, where = next(each for each in self._task.layout.slices.items() if wrong[each[1]].any())
            error = abs(found - expected)[where].max()
            cause = f"after {step} control steps the batch's feature '{name}' is {error:.2g} from robosuite's"
            raise simulator_fault(seed, f"{cause}; leave it out, or {_REMEDY}")


def _close(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.asarray(abs(found - expected) <= TOLERANCE * (1 + abs(expected)))


def _turned_over(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Flags the columns of quaternions that differ only in a sign that rounding decides, as it does near w = 0."""
    flags = np.zeros(len(found), bool)
    for start in range(len(found) - 3):
        ours, theirs = found[start : start + 4], expected[start : start + 4]
        on_the_edge = abs(theirs[[0, 3]]).min() <= TOLERANCE and abs(theirs @ theirs - 1) <= TOLERANCE
        flags[start : start + 4] |= on_the_edge and _close(-ours, theirs).all()
    return flags
