"""Says what in a robosuite environment's code or model a batch would not reproduce."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from skill_marshal_core.sim.hosted.controllers import obstacle_in
from skill_marshal_core.sim.hosted.stage import is_look
from skill_marshal_core.sim.stock.compat import load_robosuite

_CLOCKED_STEPS = 2000
_MOVES = ("body_pos", "body_quat")
_PUSHES = ("qfrc_applied", "xfrc_applied")


def obstacle_in_code(env: Any) -> str | None:
    """Why `env` cannot be stepped without its own Python, or None."""
    if obstacle := obstacle_in(env):
        return obstacle
    robosuite, model = load_robosuite(), env.sim.model._model
    for name in ("step", "_post_action"):
        if getattr(type(env), name) is not getattr(robosuite.environments.base.MujocoEnv, name):
            return f"{type(env).__name__} has a {name} of its own, which runs Python at every control step"
    for robot in env.robots:
        composite, fingers = robot.composite_controller, map(robot.get_gripper_name, robot.arms)
        if others := sorted(robot.part_controllers.keys() - {*robot.arms, *fingers}):
            return f"a batch moves only arms and grippers, and not {robot.name}'s part '{others[0]}'"
        if type(composite).__name__ != "CompositeController":
            return f"a batch does not have the composite controller {composite.name}"
        for controller in robot.part_controllers.values():
            if not type(controller).__module__.startswith("robosuite."):
                return f"{robot.name} has a {type(controller).__name__} of its own"
    if model.na or model.opt.integrator != int(mujoco.mjtIntegrator.mjINT_EULER):
        return "a batch has only Euler's integrator, and only motors with no state of their own"
    if not _samples_last(env):
        return f"at {env.control_freq} control steps a second, robosuite does not observe each one's last substep"
    return None


def _samples_last(env: Any) -> bool:
    """Whether an observable at the control rate keeps to the last substep. Rounding in its clock decides that."""
    observables, substeps = load_robosuite().utils.observables, int(env.control_timestep / env.model_timestep)
    substep = 0
    clock = observables.Observable(
        "clock", observables.sensor("clock")(lambda _: substep), sampling_rate=env.control_freq
    )
    clock.update(env.model_timestep, {}, force=True)
    for substep in range(1, _CLOCKED_STEPS * substeps + 1):
        clock.update(env.model_timestep, {})
        if substep % substeps == 0 and clock.obs != substep:
            return False
    return True


def resets_by_itself(env: Any) -> bool:
    """Whether code that is not robosuite's takes part in a reset of `env`. A few trials may not show all it does."""
    top = getattr(env, "placement_initializer", None)
    samplers = [top, *getattr(top, "samplers", {}).values()] if top else []
    methods = [env.reset, env._reset_internal, *(robot.reset for robot in env.robots)]
    return not all(each.__module__.startswith("robosuite.") for each in (*methods, *samplers))


def obstacle_in_episode(env: Any, built: Mapping[str, np.ndarray], fixtures: Sequence[int]) -> str | None:
    """What an episode has done to the simulation, besides moving joints and `fixtures`, or None.

    Args:
        built: The `editable_arrays` of the model of `env` before the episode.
    """
    model, data = env.sim.model._model, env.sim.data._data
    for name, before in built.items():
        if is_look(name):
            continue
        now = getattr(model, name)
        if name in _MOVES:
            now, before = (np.delete(each, list(fixtures), axis=0) for each in (now, before))
        if now.tobytes() != before.tobytes():
            return f"{type(env).__name__} edits its model's {name}, which a batch does not follow"
    for name in _PUSHES:
        if getattr(data, name).any():
            return f"{type(env).__name__} pushes its bodies through {name}"
    return None
