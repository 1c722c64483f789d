"""The constants of robosuite's operational-space controller and grippers, for both fast engines."""

from __future__ import annotations

import math
from typing import NamedTuple

import mujoco
import numpy as np

from skill_marshal_core._moved import keep_old_names
from skill_marshal_core.sim.scene.scene import Gains, Scene
from skill_marshal_core.tasks.spec import Task

JOINTS = 7
"""The most joints that an arm may have."""
POSTURE_KP = 10.0
POSTURE_KD = 2 * math.sqrt(POSTURE_KP)
"""The null-space pull toward the episode's start pose."""


class Control(NamedTuple):
    """A task's controller as arrays, with one row for each arm.

    Attributes:
        first_action: Where the arm's actions start: a move, and a turn unless `rotation_scale` is 0.
        finger_motors: (fingers,) The motors of all grippers.
        root: The body whose subtree's centre of mass `cdof` is measured from.
        frame: (arms, 3, 3) The rotation from the actions' frame to the world.
        inertia: (arms, 7, 7) Where each entry of the arm's mass matrix lies in `MjData.M`, padded with zeros.
        limits: (motors, 2)
        force_sensors: Where the largest contact force on each robot starts in `sensordata`.
        joints: How many the arm has.
        mount: The site of a base that the arm's first `mount_joints` move, or -1. Speeds are measured from it.
        goal_site: The same site if the actions and the goal are in its frame, in place of `frame`, or else -1.
        finger_grips: (fingers,) The grip that each finger's motor follows. `Gripper` has the law.
        finger_laws: (fingers, 2) Its gain and bias.
        grip_actions: (grips,) The action that drives each grip.
        grip_laws: (grips, 3) Its `keeps`, `speed` and `signed`.
    """

    first_joint: np.ndarray
    first_motor: np.ndarray
    first_action: np.ndarray
    finger_motors: np.ndarray
    site: np.ndarray
    root: np.ndarray
    frame: np.ndarray
    inertia: np.ndarray
    limits: np.ndarray
    position_scale: float
    rotation_scale: float
    kp: float
    kd: float
    substeps: int
    force_sensors: np.ndarray = np.zeros(0, np.int64)
    joints: np.ndarray = np.zeros(0, np.int64)
    uncoupled: bool = True
    mount: np.ndarray = np.zeros(0, np.int64)
    mount_joints: np.ndarray = np.zeros(0, np.int64)
    goal_site: np.ndarray = np.zeros(0, np.int64)
    finger_grips: np.ndarray = np.zeros(0, np.int64)
    finger_laws: np.ndarray = np.zeros((0, 2))
    grip_actions: np.ndarray = np.zeros(0, np.int64)
    grip_laws: np.ndarray = np.zeros((0, 3))


def inertia_entries(model: mujoco.MjModel) -> np.ndarray:
    """Where each entry (nv, nv) of the mass matrix lies in `MjData.M`, or -1 for one that is always zero."""
    entry = np.full((model.nv, model.nv), -1, np.int64)
    for row, (start, count) in enumerate(zip(model.M_rowadr, model.M_rownnz, strict=True)):
        columns = model.M_colind[start : start + count]
        entry[row, columns] = entry[columns, row] = np.arange(start, start + count)
    return entry


def control_tables(task: Task, scene: Scene) -> Control:
    model, arms, settings = scene.model, scene.tables.arms, task.controller
    kd = 2 * math.sqrt(settings.kp) * settings.damping_ratio
    gains = scene.tables.gains or Gains(*settings.action_scale, settings.kp, kd, settings.frame == "base", True)
    entry, inertia = inertia_entries(model), np.zeros((len(arms), JOINTS, JOINTS), np.int64)
    for block, arm in zip(inertia, arms, strict=True):
        span = slice(arm.first_joint, arm.first_joint + arm.joints)
        block[: arm.joints, : arm.joints] = entry[span, span]
    sites = np.array([arm.site for arm in arms])
    grippers = [arm.gripper for arm in arms if arm.gripper]
    grips = [(each, each.first_action + number) for each in grippers for number in range(each.actions)]
    followed = [grips.index((each, each.first_action + number)) for each in grippers for number in each.inputs]
    finger_laws = [law for each in grippers for law in zip(each.gains, each.biases, strict=True)]
    return Control(
        first_joint=np.array([arm.first_joint for arm in arms]),
        first_motor=np.array([arm.first_motor for arm in arms]),
        first_action=np.array([arm.first_action for arm in arms]),
        finger_motors=np.array([motor for arm in arms for motor in arm.finger_motors], np.int64),
        site=sites,
        root=model.body_rootid[model.site_bodyid[sites]].astype(np.int64),
        frame=np.array([np.reshape(arm.base, (3, 3)) if gains.in_base else np.eye(3) for arm in arms]),
        inertia=inertia,
        limits=model.actuator_ctrlrange.copy(),
        position_scale=gains.position_scale,
        rotation_scale=gains.rotation_scale,
        kp=gains.kp,
        kd=gains.kd,
        substeps=round(1 / (task.rate * model.opt.timestep)),
        force_sensors=np.array([arm.force_sensor for arm in arms]),
        joints=np.array([arm.joints for arm in arms]),
        uncoupled=gains.uncoupled,
        mount=np.array([arm.mount for arm in arms]),
        mount_joints=np.array([arm.mount_joints for arm in arms]),
        goal_site=np.array([arm.mount if gains.in_base else -1 for arm in arms]),
        finger_grips=np.array(followed, np.int64),
        finger_laws=np.array(finger_laws, float).reshape(-1, 2),
        grip_actions=np.array([action for _, action in grips], np.int64),
        grip_laws=np.array([(each.keeps, each.speed, each.signed) for each, _ in grips], float).reshape(-1, 3),
    )


keep_old_names(__name__)
