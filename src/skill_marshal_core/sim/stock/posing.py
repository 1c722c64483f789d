"""Puts a robosuite environment in a state that it did not reach by itself."""

from __future__ import annotations

from typing import Any

import mujoco
import numpy as np


def put_in(env: Any, qpos: np.ndarray, qvel: np.ndarray, qacc: np.ndarray, lag: float) -> None:
    """Gives `env` these joint values.

    Args:
        lag: How much older than `qpos` the poses and contacts are, in seconds. After a step that is one substep.
    """
    model, data = env.sim.model._model, env.sim.data._data
    data.qpos[:], data.qvel[:] = qpos, qvel
    mujoco.mj_integratePos(model, data.qpos, data.qvel, -lag)
    mujoco.mj_forward(model, data)
    data.qpos[:], data.qacc[:] = qpos, qacc


def observe_in(env: Any, qpos: np.ndarray, qvel: np.ndarray, qacc: np.ndarray, lag: float) -> dict[str, Any]:
    """Does `put_in`, and returns what `env` then observes."""
    put_in(env, qpos, qvel, qacc, lag)
    return dict(env._get_observations(force_update=True))
