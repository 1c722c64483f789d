"""The constants of robosuite's operational-space controller and Panda gripper, for both fast engines."""

from __future__ import annotations

import math
from typing import NamedTuple

import mujoco
import numpy as np

from skill_marshal_core.sim.scene.scene import Scene
from skill_marshal_core.tasks.spec import Task

JOINTS = 7
POSTURE_KP = 10.0
POSTURE_KD = 2 * math.sqrt(POSTURE_KP)
"""The null-space pull toward the episode's start pose."""
GRIPPER_SPEED = 0.2
"""How far the gripper's target moves in one control step, on a scale from -1 to 1."""


class Control(NamedTuple):
    """A task's controller as arrays, with one row for each arm.

    Attributes:
        first_action: Where the arm's six actions start. A gripper's action follows them.
        finger_motors: (arms, 2), or -1 with no gripper.
        root: The body whose subtree's centre of mass `cdof` is measured from.
        frame: (arms, 3, 3) The rotation from the actions' frame to the world.
        inertia: (arms, 7, 7) Where each entry of the arm's mass matrix lies in `MjData.M`.
        limits: (motors, 2)
        force_sensors: Where the largest contact force on each robot starts in `sensordata`.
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


def inertia_entries(model: mujoco.MjModel) -> np.ndarray:
    """Where each entry (nv, nv) of the mass matrix lies in `MjData.M`, or -1 for one that is always zero."""
    entry = np.full((model.nv, model.nv), -1, np.int64)
    for row, (start, count) in enumerate(zip(model.M_rowadr, model.M_rownnz, strict=True)):
        columns = model.M_colind[start : start + count]
        entry[row, columns] = entry[columns, row] = np.arange(start, start + count)
    return entry


def control_tables(task: Task, scene: Scene) -> Control:
    model, arms, settings = scene.model, scene.tables.arms, task.controller
    entry = inertia_entries(model)
    spans = [slice(arm.first_joint, arm.first_joint + JOINTS) for arm in arms]
    sites = np.array([arm.site for arm in arms])
    return Control(
        first_joint=np.array([arm.first_joint for arm in arms]),
        first_motor=np.array([arm.first_motor for arm in arms]),
        first_action=np.cumsum([0] + [6 + bool(arm.finger_motors) for arm in arms[:-1]]),
        finger_motors=np.array([arm.finger_motors or (-1, -1) for arm in arms]),
        site=sites,
        root=model.body_rootid[model.site_bodyid[sites]].astype(np.int64),
        frame=np.array([np.reshape(arm.base, (3, 3)) if settings.frame == "base" else np.eye(3) for arm in arms]),
        inertia=np.array([entry[span, span] for span in spans]),
        limits=model.actuator_ctrlrange.copy(),
        position_scale=settings.action_scale[0],
        rotation_scale=settings.action_scale[1],
        kp=settings.kp,
        kd=2 * math.sqrt(settings.kp) * settings.damping_ratio,
        substeps=round(1 / (task.rate * model.opt.timestep)),
        force_sensors=np.array([arm.force_sensor for arm in arms]),
    )
