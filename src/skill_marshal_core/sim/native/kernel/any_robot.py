"""Runs the substeps of one simulation of any robot, whose controllers are given as `Parts`."""

from __future__ import annotations

import numpy as np

from skill_marshal_core.sim.native.controller_arrays import Parts
from skill_marshal_core.sim.native.kernel.force import largest_force
from skill_marshal_core.sim.native.kernel.jit import compiled
from skill_marshal_core.sim.native.kernel.memory import (
    BIAS,
    CTRL,
    MASS,
    QPOS,
    QVEL,
    view,
)
from skill_marshal_core.sim.native.kernel.operational_space import in_world, operational_space, pose_error
from skill_marshal_core.sim.native.kernel.physics import mj_jacSite, mj_step1, mj_step2
from skill_marshal_core.sim.scene.control import POSTURE_KD, POSTURE_KP


@compiled
def _steer_hand(parts: Parts, part: int, model: int, data: int, fields: np.ndarray, work: np.ndarray) -> None:
    """The operational-space controller of an arm with any number of joints, on a base that may move."""
    qpos, qvel = view(fields[QPOS]), view(fields[QVEL])
    site, base, joints = parts.site[part], parts.base[part], parts.joints[part]
    goal = parts.goal[part, :12].copy().reshape(4, 3)
    if parts.in_base[part]:
        goal = in_world(goal, fields, base)

    hand, mount = np.empty((6, parts.freedoms)), np.empty((6, parts.freedoms))
    mj_jacSite(model, data, hand.ctypes.data, hand[3].ctypes.data, site)
    mj_jacSite(model, data, mount.ctypes.data, mount[3].ctypes.data, base)
    for i in range(6):
        speed = 0.0
        for k in range(parts.freedoms):
            speed += (hand[i, k] - mount[i, k]) * qvel[k]
        work[5, 1, i] = parts.kp[part, i] * pose_error(goal, fields, site, i) - parts.kd[part, i] * speed
        for j in range(joints):
            work[2, i, j] = hand[i, parts.qvel[part, j]]
    for j in range(joints):
        astray = parts.rest[part, j] - qpos[parts.qpos[part, j]]
        work[5, 0, j] = POSTURE_KP * astray - POSTURE_KD * qvel[parts.qvel[part, j]]
    operational_space(work, joints, parts.uncoupled[part])


@compiled
def _steer_joints(parts: Parts, part: int, fields: np.ndarray, work: np.ndarray) -> None:
    """The joint position controller of a torso, a head, legs or fingers."""
    qpos, qvel, mass, torques = view(fields[QPOS]), view(fields[QVEL]), work[0], work[5, 3]
    for j in range(parts.joints[part]):
        error = parts.goal[part, j] - qpos[parts.qpos[part, j]]
        wanted = parts.kp[part, j] * error - parts.kd[part, j] * qvel[parts.qvel[part, j]]
        if parts.compensated[part]:
            for i in range(parts.joints[part]):
                torques[i] += mass[i, j] * wanted
        else:
            torques[j] = wanted


@compiled
def step_parts(parts: Parts, model: int, data: int, fields: np.ndarray, substeps: int) -> float:
    """Advances one simulation by `substeps`, toward the goals in `parts`. Other motors keep their commands.

    Returns:
        The largest contact force on a robot in any of them, in newtons.
    """
    packed, bias, ctrl = view(fields[MASS]), view(fields[BIAS]), view(fields[CTRL])
    work = np.empty((6, parts.kp.shape[1], parts.kp.shape[1]))
    mass, torques, peak = work[0], work[5, 3], 0.0
    for _ in range(substeps):
        mj_step1(model, data)
        for part, joints in enumerate(parts.joints):
            for j in range(joints):
                torques[j] = bias[parts.qvel[part, j]]
                for i in range(joints):
                    entry = parts.inertia[part, j, i]
                    mass[j, i] = packed[entry] if entry >= 0 else 0.0
            if parts.site[part] >= 0:
                _steer_hand(parts, part, model, data, fields, work)
            else:
                _steer_joints(parts, part, fields, work)
            for j in range(joints):
                motor = parts.motors[part, j]
                command = torques[j] / parts.gear[part, j]
                ctrl[motor] = min(max(command, parts.limits[motor, 0]), parts.limits[motor, 1])
        mj_step2(model, data)
        peak = max(peak, largest_force(fields, parts.force_sensors))
    return peak
