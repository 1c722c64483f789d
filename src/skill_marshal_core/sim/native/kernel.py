"""One control step of a batch, compiled, with the GIL released.

Each substep is `mj_step1`, the operational-space controller, then `mj_step2`, as in robosuite.
With J the hand's Jacobian, M the arm's mass matrix and W = J M^-1 J^T, the torques are

    tau = J^T (f - W^-1 J u) + M u + bias

where f is the position and the orientation PD term, each divided by its own 3x3 block of W, and u
pulls the joints toward their start pose. `step_batch` serves the shipped tasks' Pandas, and
`step_parts` any robot, and `replay` the benchmark. It is one file because Numba's cache follows only the file
that a function is in: after an edit of a helper in another, the old machine code would go on running.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import llvmlite.binding
import mujoco
import numba
import numpy as np
from numba.extending import intrinsic

from skill_marshal_core.sim.native.parts import Parts
from skill_marshal_core.sim.scene.control import GRIPPER_SPEED, JOINTS, POSTURE_KD, POSTURE_KP, Control
from skill_marshal_core.tasks.rules.base import State

_CONTROLLER_FIELDS = ("site_xmat", "cdof", "subtree_com", "M", "qfrc_bias", "ctrl")
FIELDS = (*State._fields, *_CONTROLLER_FIELDS, "qacc_smooth", "qacc_warmstart", "qfrc_constraint")
"""The `MjData` arrays whose addresses the kernel takes, in this order."""
_QPOS, _QVEL, _QACC, _SITE_XPOS = map(FIELDS.index, ("qpos", "qvel", "qacc", "site_xpos"))
_SITE_XMAT, _CDOF, _COM, _M, _BIAS, _CTRL, _SMOOTH, _WARM, _CONSTRAINT = range(len(State._fields), len(FIELDS))
_SINGULAR = 1e-12
_UNBOUNDED = 1 << 20

# Numba can cache a call to a named symbol, but not one through ctypes.
llvmlite.binding.load_library_permanently(str(next(Path(mujoco.__file__).parent.glob("libmujoco.*"))))
_STAGES_OF_STEP2 = ("fwdActuation", "fwdAcceleration", "fwdConstraint", "sensorAcc", "checkAcc", "Euler")
_SIGNATURE = numba.types.void(numba.types.intp, numba.types.intp)
_step, _step1, _step2, _actuate, _accelerate, _constrain, _sense, _check, _integrate = (
    numba.types.ExternalFunction(f"mj_{name}", _SIGNATURE) for name in ("step", "step1", "step2", *_STAGES_OF_STEP2)
)
_site_jacobian = numba.types.ExternalFunction("mj_jacSite", numba.types.void(*[numba.types.intp] * 4, numba.types.intc))

_inline = numba.njit(inline="always", error_model="numpy")


def field_addresses(data: mujoco.MjData) -> np.ndarray:
    return np.array([getattr(data, name).ctypes.data for name in FIELDS])


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    pointer = numba.types.CPointer(numba.types.float64)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(address), generate


@_inline
def _view(address: int) -> np.ndarray:
    return numba.carray(_pointer(address), _UNBOUNDED)


@_inline
def _factor(matrix: np.ndarray, first: int, size: int, lower: np.ndarray) -> bool:
    """Cholesky of a diagonal block, with the diagonal stored inverted. False if it is singular."""
    for i in range(size):
        for j in range(i + 1):
            rest = matrix[first + i, first + j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            if i != j:
                lower[i, j] = rest * lower[j, j]
            elif rest > _SINGULAR * matrix[first + i, first + i]:
                lower[i, i] = 1 / math.sqrt(rest)
            else:
                return False
    return True


@_inline
def _forward_substitute(lower: np.ndarray, x: np.ndarray, first: int, size: int) -> None:
    for i in range(size):
        rest = x[first + i]
        for k in range(i):
            rest -= lower[i, k] * x[first + k]
        x[first + i] = rest * lower[i, i]


@numba.njit(cache=True)
def _divide_singular(matrix: np.ndarray, x: np.ndarray, first: int, size: int) -> None:
    block = matrix[first : first + size, first : first + size].copy()
    if np.isfinite(block).all():
        x[first : first + size] = np.linalg.pinv(block) @ x[first : first + size].copy()


@_inline
def _divide(matrix: np.ndarray, x: np.ndarray, first: int, size: int, lower: np.ndarray) -> None:
    """Applies the inverse of a diagonal block to the same part of `x`; robosuite's `pinv` if singular."""
    if not _factor(matrix, first, size, lower):
        _divide_singular(matrix, x, first, size)
        return
    _forward_substitute(lower, x, first, size)
    for i in range(size - 1, -1, -1):
        rest = x[first + i]
        for k in range(i + 1, size):
            rest -= lower[k, i] * x[first + k]
        x[first + i] = rest * lower[i, i]


@numba.njit(cache=True, error_model="numpy")
def _rotation_matrix(turn: np.ndarray) -> np.ndarray:
    """The matrix of a rotation vector, rounded as robosuite rounds it: by way of a float32 quaternion.

    That changes it by 1e-8 only, but a grasp on a mesh can magnify as much to a millimetre in one step.
    """
    angle = math.sqrt(turn[0] ** 2 + turn[1] ** 2 + turn[2] ** 2)
    q = np.zeros(4, np.float32)
    q[0] = math.cos(angle / 2)
    if angle > 0:
        for i in range(3):
            q[1 + i] = turn[i] / angle * math.sin(angle / 2)
    scale = math.sqrt(2.0 / np.dot(q, q))
    for i in range(4):
        q[i] *= scale
    w, v, matrix = q[0], q[1:], np.empty((3, 3))
    for i in range(3):
        b, c = (i + 1) % 3, (i + 2) % 3
        matrix[i, i] = 1.0 - v[b] * v[b] - v[c] * v[c]
        matrix[b, c], matrix[c, b] = v[b] * v[c] - v[i] * w, v[b] * v[c] + v[i] * w
    return matrix


@numba.njit(cache=True, error_model="numpy")
def _set_goal(control: Control, arm: int, fields: np.ndarray, action: np.ndarray, goal: np.ndarray) -> None:
    """Fills `goal` (4, 3): the hand's rotation turned by the action, then its position moved by it."""
    position, rotation = _view(fields[_SITE_XPOS]), _view(fields[_SITE_XMAT])
    site, first, frame = control.site[arm], control.first_action[arm], control.frame[arm]
    turn = _rotation_matrix(action[first + 3 : first + 6] * control.rotation_scale)
    goal[:] = 0.0
    for i in range(3):
        goal[3, i] = position[3 * site + i]
        for j in range(3):
            goal[3, i] += frame[i, j] * action[first + j] * control.position_scale
            in_world = 0.0
            for a in range(3):
                for b in range(3):
                    in_world += frame[i, a] * turn[a, b] * frame[j, b]
            for column in range(3):
                goal[i, column] += in_world * rotation[9 * site + 3 * j + column]


@_inline
def _move_gripper(control: Control, arm: int, fields: np.ndarray, action: np.ndarray, grip: np.ndarray) -> None:
    ctrl = _view(fields[_CTRL])
    grip[arm] = min(max(grip[arm] + GRIPPER_SPEED * np.sign(action[control.first_action[arm] + 6]), -1.0), 1.0)
    for finger in range(2):
        motor = control.finger_motors[arm, finger]
        low, high = control.limits[motor, 0], control.limits[motor, 1]
        ctrl[motor] = (high + low) / 2 + (high - low) / 2 * grip[arm] * (2 * finger - 1)


@_inline
def _pose_error(goal: np.ndarray, fields: np.ndarray, site: int, i: int) -> float:
    """Entry `i` of the way from a site to `goal` (4, 3): three of position, then three of rotation."""
    position, rotation = _view(fields[_SITE_XPOS]), _view(fields[_SITE_XMAT])
    if i < 3:
        error = goal[3, i] - position[3 * site + i]
    else:
        b, c, error = (i + 1) % 3, (i + 2) % 3, 0.0
        for k in range(3):
            error += 0.5 * (rotation[9 * site + 3 * b + k] * goal[c, k] - rotation[9 * site + 3 * c + k] * goal[b, k])
    return error


@_inline
def _operational_space(work: np.ndarray, joints: int, uncoupled: bool) -> None:
    """Adds the controller's torques to `work[5, 3]`.

    Args:
        work: M in `work[0]`, J in `work[2]`, u in `work[5, 0]` and the PD terms in `work[5, 1]`. The rest is scratch.
        uncoupled: Whether the PD terms are divided by two blocks of W, or by all of it.
    """
    mass, lower, jacobian, whitened, mobility = work[0], work[1], work[2], work[3], work[4]
    pull, wrench, leak, torques = work[5, 0], work[5, 1], work[5, 2], work[5, 3]
    _factor(mass, 0, joints, lower)
    for i in range(6):
        leak[i] = 0.0
        for k in range(joints):
            whitened[i, k] = jacobian[i, k]
            leak[i] += jacobian[i, k] * pull[k]
        _forward_substitute(lower, whitened[i], 0, joints)
        for j in range(i + 1):
            total = 0.0
            for k in range(joints):
                total += whitened[i, k] * whitened[j, k]
            mobility[i, j] = mobility[j, i] = total

    _divide(mobility, leak, 0, 6, lower)
    if uncoupled:
        _divide(mobility, wrench, 0, 3, lower)
        _divide(mobility, wrench, 3, 3, lower)
    else:
        _divide(mobility, wrench, 0, 6, lower)
    for j in range(joints):
        torque = torques[j]
        for i in range(6):
            torque += jacobian[i, j] * (wrench[i] - leak[i])
        for k in range(joints):
            torque += mass[j, k] * pull[k]
        torques[j] = torque


@numba.njit(cache=True, error_model="numpy")
def _set_torques(
    control: Control,
    arm: int,
    fields: np.ndarray,
    packed: np.ndarray,
    goal: np.ndarray,
    start: np.ndarray,
    work: np.ndarray,
) -> None:
    qpos, qvel, position = _view(fields[_QPOS]), _view(fields[_QVEL]), _view(fields[_SITE_XPOS])
    cdof, com, bias, ctrl = _view(fields[_CDOF]), _view(fields[_COM]), _view(fields[_BIAS]), _view(fields[_CTRL])
    mass, jacobian, pull, wrench, torques = work[0], work[2], work[5, 0], work[5, 1], work[5, 3]
    site, first, root = control.site[arm], control.first_joint[arm], control.root[arm]

    for j in range(JOINTS):
        dof = 6 * (first + j)
        for i in range(3):
            b, c = (i + 1) % 3, (i + 2) % 3
            reach_b, reach_c = position[3 * site + b] - com[3 * root + b], position[3 * site + c] - com[3 * root + c]
            jacobian[i, j] = cdof[dof + 3 + i] + cdof[dof + b] * reach_c - cdof[dof + c] * reach_b
            jacobian[3 + i, j] = cdof[dof + i]
        for i in range(JOINTS):
            mass[j, i] = packed[control.inertia[arm, j, i]]
        pull[j] = POSTURE_KP * (start[first + j] - qpos[first + j]) - POSTURE_KD * qvel[first + j]
        torques[j] = bias[first + j]
    for i in range(6):
        speed = 0.0
        for k in range(JOINTS):
            speed += jacobian[i, k] * qvel[first + k]
        wrench[i] = control.kp * _pose_error(goal, fields, site, i) - control.kd * speed

    _operational_space(work, JOINTS, True)
    for j in range(JOINTS):
        motor = control.first_motor[arm] + j
        ctrl[motor] = min(max(torques[j], control.limits[motor, 0]), control.limits[motor, 1])


@numba.njit(cache=True)
def _step2_apart(model: int, data: int, fields: np.ndarray, trees: np.ndarray, free: np.ndarray) -> None:
    """`mj_step2` in which no body feels one that it does not touch, for a model whose own warm start is disabled.

    MuJoCo starts its solver from the last substep's accelerations or from the unconstrained ones, whichever cost
    less over the whole scene. This always takes the former, by passing them as the latter, which Newton's method
    uses only as its starting point.
    """
    qacc, smooth, force = _view(fields[_QACC]), _view(fields[_SMOOTH]), _view(fields[_CONSTRAINT])
    warm = _view(fields[_WARM])
    _actuate(model, data)
    _accelerate(model, data)
    for dof in range(len(free)):
        free[dof], smooth[dof] = smooth[dof], warm[dof]
    _constrain(model, data)
    # The solver skips a body in free flight, which is left with what was passed in.
    for first, end in trees:
        if not force[first:end].any():
            for dof in range(first, end):
                qacc[dof] = free[dof]
    _sense(model, data)
    _check(model, data)
    _integrate(model, data)


@numba.njit(nogil=True, cache=True)
def gather(fields: np.ndarray, ends: np.ndarray, out: np.ndarray) -> None:
    """Copies one episode's `State` arrays side by side into `out`; `ends` says where each stops."""
    position = 0
    for field in range(len(ends)):
        source = _view(fields[field])
        for i in range(ends[field] - position):
            out[position + i] = source[i]
        position = ends[field]


@numba.njit(nogil=True, cache=True)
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
) -> None:
    """Advances the active rows by one control step, and gathers their state into `out`.

    Args:
        trees: (trees, 2) Where the robot and each object start and end in `qvel`, for `_step2_apart`.
            With no rows, the step is MuJoCo's own.
        models: (n,) Addresses of `mjModel`.
        datas: (n,) Addresses of `mjData`.
        fields: (n, len(FIELDS)) Addresses of each data's arrays.
        starts: (n, nq) The start `qpos`.
        grips: (n, arms) Each gripper's target, updated in place.
        actions: (n, size), in [-1, 1].
        stale: (n, nM) The mass matrices for the controller to use in the first substep, or no rows.
        trace: (n, substeps, motors) Receives the motors' commands, unless it has no rows.
    """
    arms = len(control.site)
    goals, work = np.empty((arms, 4, 3)), np.empty((6, JOINTS, JOINTS))
    free = np.empty(trees[-1, 1] if len(trees) else 0)
    for row in range(len(actions)):
        if not active[row]:
            continue
        own = fields[row]
        for substep in range(control.substeps):
            _step1(models[row], datas[row])
            packed = stale[row] if substep == 0 and len(stale) else _view(own[_M])
            for arm in range(arms):
                if substep == 0:
                    _set_goal(control, arm, own, actions[row], goals[arm])
                    if control.finger_motors[arm, 0] >= 0:
                        _move_gripper(control, arm, own, actions[row], grips[row])
                _set_torques(control, arm, own, packed, goals[arm], starts[row], work)
            if len(trace):
                trace[row, substep] = _view(own[_CTRL])[: trace.shape[2]]
            if len(trees):
                _step2_apart(models[row], datas[row], own, trees, free)
            else:
                _step2(models[row], datas[row])
        gather(own, ends, out[row])


@numba.njit(cache=True, error_model="numpy")
def _steer_hand(parts: Parts, part: int, model: int, data: int, fields: np.ndarray, work: np.ndarray) -> None:
    """The operational-space controller of an arm with any number of joints, on a base that may move."""
    qpos, qvel = _view(fields[_QPOS]), _view(fields[_QVEL])
    site, base, joints = parts.site[part], parts.base[part], parts.joints[part]
    goal = parts.goal[part, :12].copy().reshape(4, 3)
    if parts.in_base[part]:
        origin, frame, local = _view(fields[_SITE_XPOS])[3 * base :], _view(fields[_SITE_XMAT])[9 * base :], goal.copy()
        for i in range(3):
            goal[i], goal[3, i] = 0.0, origin[i]
            for k in range(3):
                goal[3, i] += frame[3 * i + k] * local[3, k]
                for j in range(3):
                    goal[i, j] += frame[3 * i + k] * local[k, j]

    hand, mount = np.empty((6, parts.freedoms)), np.empty((6, parts.freedoms))
    _site_jacobian(model, data, hand.ctypes.data, hand[3].ctypes.data, site)
    _site_jacobian(model, data, mount.ctypes.data, mount[3].ctypes.data, base)
    for i in range(6):
        speed = 0.0
        for k in range(parts.freedoms):
            speed += (hand[i, k] - mount[i, k]) * qvel[k]
        work[5, 1, i] = parts.kp[part, i] * _pose_error(goal, fields, site, i) - parts.kd[part, i] * speed
        for j in range(joints):
            work[2, i, j] = hand[i, parts.qvel[part, j]]
    for j in range(joints):
        astray = parts.rest[part, j] - qpos[parts.qpos[part, j]]
        work[5, 0, j] = POSTURE_KP * astray - POSTURE_KD * qvel[parts.qvel[part, j]]
    _operational_space(work, joints, parts.uncoupled[part])


@numba.njit(cache=True, error_model="numpy")
def _steer_joints(parts: Parts, part: int, fields: np.ndarray, work: np.ndarray) -> None:
    """The joint position controller of a torso, a head, legs or fingers."""
    qpos, qvel, mass, torques = _view(fields[_QPOS]), _view(fields[_QVEL]), work[0], work[5, 3]
    for j in range(parts.joints[part]):
        error = parts.goal[part, j] - qpos[parts.qpos[part, j]]
        wanted = parts.kp[part, j] * error - parts.kd[part, j] * qvel[parts.qvel[part, j]]
        if parts.compensated[part]:
            for i in range(parts.joints[part]):
                torques[i] += mass[i, j] * wanted
        else:
            torques[j] = wanted


@numba.njit(nogil=True, cache=True)
def step_parts(parts: Parts, model: int, data: int, fields: np.ndarray, substeps: int) -> None:
    """Advances one simulation by `substeps`, toward the goals in `parts`. Other motors keep their commands."""
    packed, bias, ctrl = _view(fields[_M]), _view(fields[_BIAS]), _view(fields[_CTRL])
    work = np.empty((6, parts.kp.shape[1], parts.kp.shape[1]))
    mass, torques = work[0], work[5, 3]
    for _ in range(substeps):
        _step1(model, data)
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
        _step2(model, data)


@numba.njit(nogil=True, cache=True)
def replay(
    model: int, data: int, fields: np.ndarray, columns: np.ndarray, states: np.ndarray, trace: np.ndarray
) -> float:
    """Calls bare `mj_step` along a recorded episode, and returns how far any joint strayed from it.

    Torques alone would drift off the path, so each control step starts from its recorded state.

    Args:
        fields: The addresses of the data's `qpos`, `qvel` and `ctrl`.
        columns: (2, joints) For each recorded number, 0 for `qpos` or 1 for `qvel`, and its place there.
        states: (steps + 1, joints)
        trace: (steps, substeps, motors)
    """
    ctrl, strayed = _view(fields[2]), 0.0
    for step in range(len(states)):
        for column in range(columns.shape[1]):
            field, position = _view(fields[columns[0, column]]), columns[1, column]
            if columns[0, column] == 0:
                strayed = max(strayed, abs(field[position] - states[step, column]))
            field[position] = states[step, column]
        if step < len(trace):
            for commands in trace[step]:
                for motor in range(len(commands)):
                    ctrl[motor] = commands[motor]
                _step(model, data)
    return strayed


@numba.njit(nogil=True, cache=True)
def first_warned(counters: np.ndarray, kinds: int) -> int:
    """The first row with a MuJoCo warning, or -1. `counters` are the addresses of `mjData.warning`."""
    for row in range(len(counters)):
        # A counter is two 32-bit integers, both zero until it warns.
        if _view(counters[row])[:kinds].view(np.int64).any():
            return row
    return -1
