"""Reads robosuite's live controllers into the kernel's arrays, and says when they would not fit."""

from __future__ import annotations

from typing import Any

import mujoco
import numpy as np

from skill_marshal_core.sim.native import kernel
from skill_marshal_core.sim.native.controller_arrays import Parts
from skill_marshal_core.sim.scene.control import inertia_entries
from skill_marshal_core.sim.scene.xml import force_sensor
from skill_marshal_core.sim.stock.compat import load_robosuite

_ARM, _JOINTS = "OperationalSpaceController", "JointPositionController"
_STEADY = ("SimpleGripController", "MobileBaseJointVelocityController")
"""These give one command for a whole control step."""
_INTERPOLATORS = ("interpolator", "interpolator_pos", "interpolator_ori")


def obstacle_in(env: Any) -> str | None:
    """Says why the compiled kernel cannot run `env`'s substeps exactly, or None if it can."""
    if not env.lite_physics:
        return "the kernel steps as lite_physics does, which the task turns off"
    if env.sim.model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_SENSOR):
        return "the kernel reads contact forces from sensors, which the model turns off"
    hooks = [(env, "_pre_action"), (env, "_update_observables")]
    for robot in env.robots:
        composite = robot.composite_controller
        hooks += [(robot, "control"), (composite, "run_controller"), (composite, "update_state")]
        for name, controller in robot.part_controllers.items():
            kind = type(controller).__name__
            if kind not in ((_ARM,) if name in robot.arms else (_JOINTS, *_STEADY)):
                return f"the kernel does not have the {kind} of {robot.name}'s part '{name}'"
            if any(getattr(controller, each, None) is not None for each in _INTERPOLATORS):
                return f"the kernel does not interpolate, as {robot.name}'s part '{name}' does"
            hooks.append((controller, "run_controller"))
    for owner, name in hooks:
        if not getattr(owner, name).__module__.startswith("robosuite."):
            return f"{type(owner).__name__} has a {name} of its own, which runs Python at every substep"
    return None


class Controllers:
    """Runs robosuite's controllers in the compiled kernel. robosuite remakes its own at each reset, so remake this."""

    def __init__(self, env: Any) -> None:
        model, data = env.sim.model._model, env.sim.data._data
        steered = [
            (robot, name, controller)
            for robot in env.robots
            for name, controller in robot.part_controllers.items()
            if robot.enabled(name) and type(controller).__name__ in (_ARM, _JOINTS)
        ]
        self._robots = env.robots
        self._controllers = [controller for _, _, controller in steered]
        width = max(12, *(each.joint_dim for each in self._controllers))
        self._parts = _blank(len(steered), width, model)._replace(force_sensors=_force_sensors(env))
        self._addresses = (model._address, data._address, kernel.field_addresses(data))
        parts, entries, legged = self._parts, inertia_entries(model), load_robosuite().robots.LeggedRobot
        for row, (robot, name, controller) in enumerate(steered):
            count, motors = controller.joint_dim, robot._ref_actuators_indexes_dict[name]
            parts.joints[row], parts.motors[row, :count] = count, motors
            parts.qpos[row, :count], parts.qvel[row, :count] = controller.qpos_index, controller.qvel_index
            parts.inertia[row, :count, :count] = entries[np.ix_(controller.qvel_index, controller.qvel_index)]
            parts.gear[row, :count] = model.actuator_gear[motors, 0] if isinstance(robot, legged) else 1.0
            if name in robot.arms:
                parts.site[row] = model.site(controller.ref_name).id
                parts.base[row] = model.site(f"{controller.naming_prefix}{name}_center").id
                parts.in_base[row] = controller.input_ref_frame == "base"
                parts.uncoupled[row] = controller.uncoupling
            else:
                parts.site[row], parts.compensated[row] = -1, controller.use_torque_compensation

    def read_goals(self) -> None:
        """Takes over the goals and gains that the last action set."""
        parts = self._parts
        for row, controller in enumerate(self._controllers):
            count = controller.joint_dim
            if parts.site[row] >= 0:
                parts.goal[row, :9], parts.goal[row, 9:12] = controller.goal_ori.ravel(), controller.goal_pos
                parts.kp[row, :6], parts.kd[row, :6] = controller.kp, controller.kd
                parts.rest[row, :count] = controller.initial_joint
            else:
                parts.goal[row, :count] = controller.goal_qpos
                parts.kp[row, :count], parts.kd[row, :count] = controller.kp, controller.kd

    def advance(self, substeps: int) -> float:
        """Runs `substeps`, and returns the largest contact force on a robot in any of them, in newtons."""
        peak: float = kernel.step_parts(self._parts, *self._addresses, substeps)
        # A wheeled robot measures its next goal from where its base was in the last substep.
        for robot in self._robots:
            robot.composite_controller.update_state()
        return peak


def _force_sensors(env: Any) -> np.ndarray:
    """Where the sensors that a `Stage` adds start in `sensordata`."""
    model, names = env.sim.model, map(force_sensor, range(len(env.robots)))
    return np.array([model._model.sensor(name).adr[0] for name in names if name in model.sensor_names], np.int64)


def _blank(count: int, width: int, model: Any) -> Parts:
    return Parts(
        **{name: np.zeros(count, np.int64) for name in ("joints", "site", "base")},
        **{name: np.zeros(count, bool) for name in ("in_base", "uncoupled", "compensated")},
        **{name: np.zeros((count, width), np.int64) for name in ("qpos", "qvel", "motors")},
        **{name: np.zeros((count, width)) for name in ("gear", "goal", "kp", "kd", "rest")},
        inertia=np.zeros((count, width, width), np.int64),
        limits=model.actuator_ctrlrange,
        freedoms=model.nv,
    )
