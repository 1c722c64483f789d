"""Reads the arms, grippers and gains of a robosuite environment into plain data."""

from __future__ import annotations

from typing import Any

import mujoco
import numpy as np

from skill_marshal_core.sim.scene.control import JOINTS
from skill_marshal_core.sim.scene.scene import Arm, Gains, Gripper, UnbatchableError
from skill_marshal_core.sim.scene.xml import force_sensor

_GRIPPER_TRIAL = 600
"""Actions enough for the slowest of robosuite's grippers to reach both of its ends."""


def read_arms(env: Any, model: mujoco.MjModel) -> tuple[Arm, ...]:
    """Every arm of `env`, by its place in the trimmed `model`.

    Raises:
        UnbatchableError: An arm or a gripper is of a kind that the batched controller does not have.
    """
    arms, first_action = [], 0
    for robot in env.robots:
        arms += [_arm(model, robot, side, first_action) for side in robot.arms]
        first_action += robot.action_dim
    return tuple(arms)


def read_gains(env: Any) -> Gains:
    """The settings of the arms' controllers.

    Raises:
        UnbatchableError: They differ between axes or arms, or are of a kind that the batched controller lacks.
    """
    found = set()
    for controller in (robot.part_controllers[side] for robot in env.robots for side in robot.arms):
        high, turns = controller.output_max, controller.use_ori
        even = (high[:3], high[3:], controller.kp, controller.kd)
        if any(len(set(each)) > 1 for each in even) or (controller.output_min != -high).any():
            raise UnbatchableError("the batched controller has the same gains and action scale on every axis")
        if controller.position_limits is not None or np.any(controller.orientation_limits):
            raise UnbatchableError("the batched controller has no limits on its goals")
        found.add(
            Gains(
                position_scale=float(high[0]),
                rotation_scale=float(high[3]) if turns else 0.0,
                kp=float(controller.kp[0]),
                kd=float(controller.kd[0]),
                in_base=controller.input_ref_frame == "base",
                uncoupled=bool(controller.uncoupling),
            )
        )
    if len(found) > 1:
        raise UnbatchableError("the batched controller has the same settings for every arm")
    return found.pop()


def _arm(model: mujoco.MjModel, robot: Any, side: str, first_action: int) -> Arm:
    controller, full = robot.part_controllers[side], robot.sim.model._model
    joints = [model.joint(full.joint(number).name) for number in controller.joint_index]
    first, motors = int(joints[0].dofadr[0]), robot._ref_actuators_indexes_dict[side]
    in_order = [(joint.qposadr[0], joint.dofadr[0], motor) for joint, motor in zip(joints, motors, strict=True)]
    if len(joints) > JOINTS or in_order != [(first + n, first + n, motors[0] + n) for n in range(len(joints))]:
        raise UnbatchableError(f"the batched controller takes arms of up to {JOINTS} joints in a row, not {robot.name}")
    actions, fingers = robot.composite_controller._action_split_indexes, robot.get_gripper_name(side)
    finger_motors = tuple(robot._ref_actuators_indexes_dict[fingers]) if fingers in actions else ()
    if finger_motors and not robot.part_controllers[fingers].use_action_scaling:
        raise UnbatchableError("the batched controller always scales a gripper's action")
    mount = full.site(f"{controller.naming_prefix}{side}_center")
    carrier = full.body(full.body_weldid[mount.bodyid[0]])
    mount_joints = int(carrier.dofadr[0] + carrier.dofnum[0]) - first if carrier.id else 0
    return Arm(
        first_joint=first,
        first_motor=motors[0],
        site=model.site(controller.ref_name).id,
        base=tuple(np.ravel(np.eye(3) if mount_joints else controller.origin_ori).tolist()),
        finger_motors=finger_motors,
        force_sensor=int(model.sensor(force_sensor(robot.idn)).adr[0]),
        joints=len(joints),
        first_action=first_action + actions[side][0],
        gripper=_gripper(robot.gripper[side], first_action + actions[fingers][0]) if finger_motors else None,
        mount=model.site(mount.name).id if mount_joints else -1,
        mount_joints=mount_joints,
    )


def _gripper(gripper: Any, first_action: int) -> Gripper:
    """Finds a gripper's law from its answers to a few actions, and checks it on many."""

    def answers(*actions: np.ndarray) -> np.ndarray:
        gripper.current_action = np.zeros(gripper.dof)
        found = np.array([np.array(gripper.format_action(action), float) for action in actions])
        gripper.current_action = np.zeros(gripper.dof)
        return found

    units = np.eye(gripper.dof)
    rest = answers(0 * units[0])[0]
    moves = np.array([answers(unit)[0] - rest for unit in units])
    inputs, speed = abs(moves).argmax(axis=0), float(abs(moves).max())
    gains = moves[inputs, np.arange(len(rest))] / (speed or 1.0)
    signed = np.allclose(answers(units[0] / 2), answers(units[0]))
    keeps = not np.allclose(answers(units[0], 0 * units[0])[1], rest)

    drift = np.repeat([0.7, -0.7, -0.7], _GRIPPER_TRIAL // 3)[:, None]
    actions = np.clip(np.random.default_rng(0).normal(drift, 0.5, (_GRIPPER_TRIAL, gripper.dof)), -1, 1)
    grips = np.zeros(gripper.dof)
    for action, answer in zip(actions, answers(*actions), strict=True):
        grips = np.clip(keeps * grips + speed * (np.sign(action) if signed else action), -1, 1)
        if not np.allclose(grips[inputs] * gains + rest, np.clip(answer, -1, 1), rtol=0, atol=1e-12):
            raise UnbatchableError(f"the batched controller does not have the law of {type(gripper).__name__}")
    motors = (tuple(each.tolist()) for each in (inputs, gains, rest))
    return Gripper(first_action, gripper.dof, speed, keeps, bool(signed), *motors)
