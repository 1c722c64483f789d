"""One robosuite environment, as a world with a batch of one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from skill_marshal_core.sim.cameras.observed import ObservedCameras
from skill_marshal_core.sim.engine import simulator_fault
from skill_marshal_core.sim.hands import is_hand_position
from skill_marshal_core.sim.rollout import Frame
from skill_marshal_core.sim.stock.environment import make_environment, reset_environment
from skill_marshal_core.sim.stock.force import ForceMeter
from skill_marshal_core.sim.stock.goal_check import GoalCheck
from skill_marshal_core.sim.warnings import describe_warnings
from skill_marshal_core.tasks.predicates import compile_predicate
from skill_marshal_core.tasks.spec import Task


class SingleWorld(ABC):
    """A world of one episode, whose features, reward and success are those of a robosuite environment.

    If the task has a `goal`, that gives success, and every step checks it against the environment's.

    Attributes:
        hands: Each hand's position (1, 3) after the last reset or step.
    """

    poll = 1

    def __init__(self, task: Task, env: Any, cameras: ObservedCameras | None = None) -> None:
        self.env, self._cameras = env, cameras
        self._names = list(task.features)
        self._listed_hands = list(filter(is_hand_position, task.features))
        self.hands: list[np.ndarray] = []
        self._goal_check: GoalCheck
        self._seed, self._steps, self._goal = 0, 0, task.goal
        self._reached = compile_predicate(task.goal, task.layout) if task.goal else None
        self._limit = 1.0 if task.controller.unit_actions else np.inf

    @abstractmethod
    def _start(self, seed: int) -> dict[str, Any]:
        """Leaves `env` at the start of the episode of `seed`, and returns its first observation."""

    def reset(self, seeds: np.ndarray) -> Frame:
        (self._seed,) = seeds
        observation = self._start(self._seed)
        self._meter, self._steps = ForceMeter(self.env), 0
        return self._frame(observation, 0.0)

    def step(self, actions: np.ndarray, active: np.ndarray) -> Frame:
        with self._meter.watching():
            observation, reward, _, _ = self.env.step(np.clip(actions[0], -self._limit, self._limit))
        self._steps += 1
        return self._frame(observation, reward)

    def images(self, name: str, rows: np.ndarray) -> np.ndarray:
        """See `CameraWorld`."""
        assert self._cameras
        return self._cameras.image(name, self._seed)[None][rows]

    def _frame(self, observation: dict[str, Any], reward: float) -> Frame:
        counts = self.env.sim.data._data.warning.number
        if counts.any():
            raise simulator_fault(self._seed, describe_warnings(counts))
        if absent := [name for name in self._names if name not in observation]:
            raise simulator_fault(
                self._seed, f"it has no feature '{absent[0]}'; list only those that all episodes have"
            )
        features = np.concatenate([np.ravel(observation[name]) for name in self._names], dtype=float)
        self.hands = self._find_hands(observation)
        success = self._success(features)
        return Frame(features[None], np.array([reward], float), np.array([success]), np.array([self._force()]))

    def _success(self, features: np.ndarray) -> bool:
        if self._reached is None:
            return bool(self.env._check_success())
        reached = bool(self._reached(features[None])[0])
        if self._steps:
            self._goal_check.check(self._steps, reached)
        else:
            self._goal_check = GoalCheck(self.env, self._goal, self._seed)
        return reached

    def _find_hands(self, observation: dict[str, Any]) -> list[np.ndarray]:
        """Each hand's position as the environment observes it, or from MuJoCo if the environment does not."""
        found = {name: observation[name] for name in self._listed_hands}
        for robot in self.env.robots:
            for arm in robot.arms:
                name = robot.robot_model.naming_prefix + (f"{arm}_eef_pos" if len(robot.arms) > 1 else "eef_pos")
                found[name] = observation.get(name, self.env.sim.data.site_xpos[robot.eef_site_id[arm]])
        return [np.array(position, float).reshape(1, -1) for position in found.values()]

    def _force(self) -> float:
        """The peak of the step just taken. After a reset, that is the force that acts now."""
        self._meter.read()
        return self._meter.peak


class StockWorld(SingleWorld):
    """A world whose every step and reset is robosuite's own, which makes it the reference for the others."""

    def __init__(self, task: Task) -> None:
        env = make_environment(task)
        super().__init__(task, env, ObservedCameras(env, task) if task.cameras else None)

    def _start(self, seed: int) -> dict[str, Any]:
        return reset_environment(self.env, seed)
