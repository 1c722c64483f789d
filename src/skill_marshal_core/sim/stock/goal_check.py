"""Holds a task's `goal` to robosuite's own success flag."""

from __future__ import annotations

import copy
from typing import Any

import mujoco

from skill_marshal_core.sim.engine import simulator_fault


class GoalCheck:
    """Follows one episode. The goal may change one control step before or after robosuite's flag, and no more."""

    def __init__(self, env: Any, goal: str, seed: int) -> None:
        """Begins in the state that `env` is in, which is not itself judged."""
        self._env, self._goal, self._seed = env, goal, seed
        self._flag, self._agreed = bool(env._check_success()), True

    def check(self, step: int, reached: bool) -> None:
        """Compares the goal's answer after `step` control steps with robosuite's, in the state that `env` is in.

        Raises:
            MarshalError: They differ, and not at the goal's boundary.
        """
        flag = bool(self._env._check_success())
        if flag != reached and not (self._agreed and reached in (self._flag, self._flag_ahead())):
            holds, reports = ("holds", "no success") if reached else ("does not hold", "success")
            cause = f"after control step {step} the goal '{self._goal}' {holds}, but robosuite reports {reports}"
            raise simulator_fault(
                self._seed, f"{cause}; correct or remove the task's 'goal', with 'revise' if it is adopted"
            )
        self._flag, self._agreed = flag, flag == reached

    def _flag_ahead(self) -> bool:
        """robosuite's flag if every joint kept its speed for one more control step.

        An episode ends at its goal, so there may be no real next step to look at.
        """
        env = self._env
        model, data = env.sim.model._model, env.sim.data._data
        saved = copy.copy(data)
        mujoco.mj_integratePos(model, data.qpos, data.qvel, env.control_timestep)
        mujoco.mj_forward(model, data)
        flag = bool(env._check_success())
        mujoco.mj_copyData(data, model, saved)
        return flag
