"""Runs one control step of a batch of simulations, whose arms stand on fixed bases."""

from __future__ import annotations

import numpy as np

from skill_marshal_core.sim.native.kernel.algebra import rotation_matrix
from skill_marshal_core.sim.native.kernel.force import largest_force
from skill_marshal_core.sim.native.kernel.jit import compiled, inlined
from skill_marshal_core.sim.native.kernel.memory import (
    BIAS,
    CDOF,
    COM,
    CTRL,
    MASS,
    QPOS,
    QVEL,
    SITE_XMAT,
    SITE_XPOS,
    gather,
    view,
)
from skill_marshal_core.sim.native.kernel.operational_space import in_site, in_world, operational_space, pose_error
from skill_marshal_core.sim.native.kernel.physics import mj_step1, mj_step2, step2_apart
from skill_marshal_core.sim.scene.control import JOINTS, POSTURE_KD, POSTURE_KP, Control


@compiled
def _set_goal(control: Control, arm: int, fields: np.ndarray, action: np.ndarray, goal: np.ndarray) -> None:
    """Fills `goal` (4, 3): the hand's rotation turned by the action, then its position moved by it.

    It is in the frame of the arm's `goal_site` if there is one, and else in the world's.
    """
    position, rotation = view(fields[SITE_XPOS]), view(fields[SITE_XMAT])
    site, first = control.site[arm], control.first_action[arm]
    base = control.goal_site[arm]
    frame = control.frame[arm] if base < 0 else rotation[9 * base : 9 * base + 9].reshape(3, 3)
    asked = action[first + 3 : first + 6] * control.rotation_scale if control.rotation_scale else np.zeros(3)
    turn = rotation_matrix(asked)
    goal[:] = 0.0
    for i in range(3):
        goal[3, i] = position[3 * site + i]
        for j in range(3):
            goal[3, i] += frame[i, j] * action[first + j] * control.position_scale
            turned = 0.0
            for a in range(3):
                for b in range(3):
                    turned += frame[i, a] * turn[a, b] * frame[j, b]
            for column in range(3):
                goal[i, column] += turned * rotation[9 * site + 3 * j + column]
    if base >= 0:
        goal[:] = in_site(goal, fields, base)


@inlined
def _move_grippers(control: Control, fields: np.ndarray, action: np.ndarray, grips: np.ndarray) -> None:
    ctrl = view(fields[CTRL])
    for grip in range(len(grips)):
        law, asked = control.grip_laws[grip], action[control.grip_actions[grip]]
        grips[grip] = min(max(law[0] * grips[grip] + law[1] * (np.sign(asked) if law[2] else asked), -1.0), 1.0)
    for finger, motor in enumerate(control.finger_motors):
        target = control.finger_laws[finger, 0] * grips[control.finger_grips[finger]] + control.finger_laws[finger, 1]
        low, high = control.limits[motor, 0], control.limits[motor, 1]
        ctrl[motor] = (high + low) / 2 + (high - low) / 2 * target


@compiled
def _any_operational_space(work: np.ndarray, joints: int, uncoupled: bool) -> None:
    operational_space(work, joints, uncoupled)


@compiled
def _set_torques(
    control: Control,
    arm: int,
    fields: np.ndarray,
    packed: np.ndarray,
    goal: np.ndarray,
    start: np.ndarray,
    work: np.ndarray,
) -> None:
    qpos, qvel, position = view(fields[QPOS]), view(fields[QVEL]), view(fields[SITE_XPOS])
    cdof, com, bias, ctrl = view(fields[CDOF]), view(fields[COM]), view(fields[BIAS]), view(fields[CTRL])
    mass, jacobian, pull, wrench, torques = work[0], work[2], work[5, 0], work[5, 1], work[5, 3]
    site, first, root = control.site[arm], control.first_joint[arm], control.root[arm]
    joints = control.joints[arm]
    if control.goal_site[arm] >= 0:
        goal = in_world(goal, fields, control.goal_site[arm])

    for j in range(joints):
        dof = 6 * (first + j)
        for i in range(3):
            b, c = (i + 1) % 3, (i + 2) % 3
            reach_b, reach_c = position[3 * site + b] - com[3 * root + b], position[3 * site + c] - com[3 * root + c]
            jacobian[i, j] = cdof[dof + 3 + i] + cdof[dof + b] * reach_c - cdof[dof + c] * reach_b
            jacobian[3 + i, j] = cdof[dof + i]
        for i in range(joints):
            mass[j, i] = packed[control.inertia[arm, j, i]]
        pull[j] = POSTURE_KP * (start[first + j] - qpos[first + j]) - POSTURE_KD * qvel[first + j]
        torques[j] = bias[first + j]
    for i in range(6):
        speed = 0.0
        for k in range(joints):
            speed += jacobian[i, k] * qvel[first + k]
        wrench[i] = control.kp * pose_error(goal, fields, site, i) - control.kd * speed
    for j in range(control.mount_joints[arm]):
        dof, mount, damping = 6 * (first + j), control.mount[arm], control.kd * qvel[first + j]
        for i in range(3):
            b, c = (i + 1) % 3, (i + 2) % 3
            reach_b, reach_c = position[3 * mount + b] - com[3 * root + b], position[3 * mount + c] - com[3 * root + c]
            wrench[i] += damping * (cdof[dof + 3 + i] + cdof[dof + b] * reach_c - cdof[dof + c] * reach_b)
            wrench[3 + i] += damping * cdof[dof + i]

    if joints == JOINTS and control.uncoupled:
        # With constants, the compiler unrolls the loops.
        operational_space(work, JOINTS, True)
    else:
        _any_operational_space(work, joints, control.uncoupled)
    for j in range(joints):
        motor = control.first_motor[arm] + j
        ctrl[motor] = min(max(torques[j], control.limits[motor, 0]), control.limits[motor, 1])


@compiled
def step_batch(
    control: Control,
    trees: np.ndarray,
    models: np.ndarray,
    datas: np.ndarray,
    fields: np.ndarray,
    starts: np.ndarray,
    grips: np.ndarray,
    actions: np.ndarray,
    active: np.ndarray,
    ends: np.ndarray,
    out: np.ndarray,
    stale: np.ndarray,
    trace: np.ndarray,
) -> np.ndarray:
    """Advances the active rows by one control step, and gathers their state into `out`.

    Args:
        trees: (trees, 2) Where the robot and each object start and end in `qvel`, for `step2_apart`.
            With no rows, the step is MuJoCo's own.
        models: (n,) Addresses of `mjModel`.
        datas: (n,) Addresses of `mjData`.
        fields: (n, len(FIELDS)) Addresses of each data's arrays.
        starts: (n, nq) The start `qpos`.
        grips: (n, grips) The grippers' state, updated in place.
        actions: (n, size), in [-1, 1].
        stale: (n, nM) The mass matrices for the controller to use in the first substep, or no rows.
        trace: (n, substeps, motors) Receives the motors' commands, unless it has no rows.

    Returns:
        (n,) The largest contact force on a robot in any substep, in newtons.
    """
    arms = len(control.site)
    goals, work = np.empty((arms, 4, 3)), np.empty((6, JOINTS, JOINTS))
    free = np.empty(trees[-1, 1] if len(trees) else 0)
    peaks = np.zeros(len(actions))
    for row in range(len(actions)):
        if not active[row]:
            continue
        own = fields[row]
        _move_grippers(control, own, actions[row], grips[row])
        for substep in range(control.substeps):
            mj_step1(models[row], datas[row])
            packed = stale[row] if substep == 0 and len(stale) else view(own[MASS])
            for arm in range(arms):
                if substep == 0:
                    _set_goal(control, arm, own, actions[row], goals[arm])
                _set_torques(control, arm, own, packed, goals[arm], starts[row], work)
            if len(trace):
                trace[row, substep] = view(own[CTRL])[: trace.shape[2]]
            if len(trees):
                step2_apart(models[row], datas[row], own, trees, free)
            else:
                mj_step2(models[row], datas[row])
            peaks[row] = max(peaks[row], largest_force(own, control.force_sensors))
        gather(own, ends, out[row])
    return peaks
