"""robosuite's operational-space controller and gripper as a Warp kernel, one thread an arm.

The law is that of `sim/native/kernel/operational_space.py`. With M = L L^T and the rows of J L^-T as B, its W is B B^T.
Forming that product would square the condition number, which float32 cannot afford near a stretched
arm, so W's triangular factor comes from Gram-Schmidt on B.
"""

# Kernels are in Warp's own language. Warp checks their types when it compiles them, and mypy cannot.
# mypy: ignore-errors

import mujoco_warp as mw
import numpy as np
import warp as wp

from skill_marshal_core.sim.scene.control import GRIPPER_SPEED, JOINTS, POSTURE_KD, POSTURE_KP, Control

wp.set_module_options({"enable_backward": False})

_Vector = wp.types.vector(JOINTS, wp.float32)
_Matrix = wp.types.matrix((JOINTS, JOINTS), wp.float32)
_SINGULAR = 1e-12


@wp.struct
class _Tables:
    """The arrays of a `Control`, on the device."""

    first_joint: wp.array[int]
    first_motor: wp.array[int]
    first_action: wp.array[int]
    finger_motors: wp.array2d[int]
    site: wp.array[int]
    root: wp.array[int]
    frame: wp.array[wp.mat33]
    inertia: wp.array3d[int]
    limits: wp.array[wp.vec2]
    position_scale: float
    rotation_scale: float
    kp: float
    kd: float


@wp.func
def _cholesky(matrix: _Matrix) -> _Matrix:
    """The lower factor, with its diagonal stored inverted."""
    lower = _Matrix()
    for i in range(JOINTS):
        for j in range(JOINTS):
            if j <= i:
                rest = matrix[i, j]
                for k in range(JOINTS):
                    if k < j:
                        rest -= lower[i, k] * lower[j, k]
                if j < i:
                    lower[i, j] = rest * lower[j, j]
                else:
                    lower[i, i] = 1.0 / wp.sqrt(rest)
    return lower


@wp.func
def _gram_factor(rows: _Matrix) -> _Matrix:
    """`_cholesky` of `rows @ rows.T`. A row that adds no direction, such as a zero one, gets no force."""
    lower, basis = _Matrix(), _Matrix()
    for i in range(6):
        rest = rows[i]
        for j in range(6):
            if j < i:
                share = wp.dot(rest, basis[j])
                lower[i, j] = share
                rest -= share * basis[j]
        square = wp.length_sq(rest)
        if square > _SINGULAR * wp.length_sq(rows[i]):
            lower[i, i] = 1.0 / wp.sqrt(square)
            basis[i] = rest * lower[i, i]
    return lower


@wp.func
def _substitute(lower: _Matrix, b: _Vector) -> _Vector:
    x = _Vector()
    for i in range(JOINTS):
        x[i] = (b[i] - wp.dot(lower[i], x)) * lower[i, i]
    return x


@wp.func
def _divide(lower: _Matrix, b: _Vector) -> _Vector:
    """Solves `lower @ lower.T @ x = b`."""
    y, upper, x = _substitute(lower, b), wp.transpose(lower), _Vector()
    for back in range(JOINTS):
        i = JOINTS - 1 - back
        x[i] = (y[i] - wp.dot(upper[i], x)) * lower[i, i]
    return x


@wp.func
def _rotation(q: wp.quat) -> wp.mat33:
    """The rotation matrix of a MuJoCo quaternion. MuJoCo stores w first, and Warp last."""
    return wp.quat_to_matrix(wp.quat(q[1], q[2], q[3], q[0]))


@wp.kernel
def _set_goals(
    tables: _Tables,
    actions: wp.array2d[float],
    site_xpos: wp.array2d[wp.vec3],
    site_xquat: wp.array2d[wp.quat],
    grips: wp.array2d[float],
    positions: wp.array2d[wp.vec3],
    rotations: wp.array2d[wp.mat33],
    ctrl: wp.array2d[float],
) -> None:
    world, arm = wp.tid()
    action, first, site = actions[world], tables.first_action[arm], tables.site[arm]
    move = tables.frame[arm] @ wp.vec3(action[first], action[first + 1], action[first + 2])
    turn = tables.frame[arm] @ wp.vec3(action[first + 3], action[first + 4], action[first + 5])
    change = wp.quat_from_axis_angle(wp.normalize(turn), wp.length(turn) * tables.rotation_scale)
    positions[world, arm] = site_xpos[world, site] + move * tables.position_scale
    rotations[world, arm] = wp.quat_to_matrix(change) @ _rotation(site_xquat[world, site])
    if tables.finger_motors[arm, 0] >= 0:
        # Warp's sign of zero is 1, and a dropped action must leave the gripper alone.
        direction = wp.where(action[first + 6] == 0.0, 0.0, wp.sign(action[first + 6]))
        grip = wp.clamp(grips[world, arm] + GRIPPER_SPEED * direction, -1.0, 1.0)
        grips[world, arm] = grip
        for finger in range(2):
            motor = tables.finger_motors[arm, finger]
            low, high = tables.limits[motor][0], tables.limits[motor][1]
            ctrl[world, motor] = 0.5 * (high + low + (high - low) * grip * float(2 * finger - 1))


@wp.kernel
def _set_torques(
    tables: _Tables,
    positions: wp.array2d[wp.vec3],
    rotations: wp.array2d[wp.mat33],
    starts: wp.array2d[float],
    qpos: wp.array2d[float],
    qvel: wp.array2d[float],
    site_xpos: wp.array2d[wp.vec3],
    site_xquat: wp.array2d[wp.quat],
    subtree_com: wp.array2d[wp.vec3],
    cdof: wp.array2d[wp.spatial_vector],
    packed_mass: wp.array2d[float],
    bias: wp.array2d[float],
    ctrl: wp.array2d[float],
) -> None:
    world, arm = wp.tid()
    first, site = tables.first_joint[arm], tables.site[arm]
    hand = site_xpos[world, site]
    reach = hand - subtree_com[world, tables.root[arm]]
    mass, jacobian, speed, pull = _Matrix(), _Matrix(), _Vector(), _Vector()
    for j in range(JOINTS):
        motion = cdof[world, first + j]
        angular = wp.spatial_top(motion)
        linear = wp.spatial_bottom(motion) + wp.cross(angular, reach)
        for i in range(3):
            jacobian[i, j] = linear[i]
            jacobian[3 + i, j] = angular[i]
        for i in range(JOINTS):
            mass[j, i] = packed_mass[world, tables.inertia[arm, j, i]]
        speed[j] = qvel[world, first + j]
        pull[j] = POSTURE_KP * (starts[world, first + j] - qpos[world, first + j]) - POSTURE_KD * speed[j]

    lower = _cholesky(mass)
    whitened, turning = _Matrix(), _Matrix()
    for i in range(6):
        whitened[i] = _substitute(lower, jacobian[i])
    for i in range(3):
        turning[3 + i] = whitened[3 + i]
    whole = _gram_factor(whitened)
    moving = _Matrix()
    for i in range(3):
        moving[i] = whole[i]

    axes, wanted = wp.transpose(_rotation(site_xquat[world, site])), wp.transpose(rotations[world, arm])
    twist = 0.5 * (wp.cross(axes[0], wanted[0]) + wp.cross(axes[1], wanted[1]) + wp.cross(axes[2], wanted[2]))
    shift = positions[world, arm] - hand
    error = _Vector(shift[0], shift[1], shift[2], twist[0], twist[1], twist[2], 0.0)
    push = tables.kp * error - tables.kd * (jacobian @ speed)
    wrench = _divide(moving + _gram_factor(turning), push) - _divide(whole, jacobian @ pull)
    torque = wp.transpose(jacobian) @ wrench + mass @ pull
    for j in range(JOINTS):
        motor = tables.first_motor[arm] + j
        ctrl[world, motor] = wp.clamp(
            torque[j] + bias[world, first + j], tables.limits[motor][0], tables.limits[motor][1]
        )


class Controller:
    """The controller's inputs and state, with one row for each world.

    Attributes:
        actions: (worlds, size), in [-1, 1].
        starts: (worlds, nq) The episode's start `qpos`.
        grips: (worlds, arms) Each gripper's target, from -1 (open) to 1.
    """

    def __init__(self, control: Control, worlds: int, nq: int, action_size: int) -> None:
        self._tables = _Tables()
        for name, field in _Tables.vars.items():
            value = getattr(control, name)
            setattr(self._tables, name, wp.array(value, field.type.dtype) if isinstance(value, np.ndarray) else value)
        self._arms = len(control.site)
        self.actions, self.starts = wp.zeros((worlds, action_size)), wp.zeros((worlds, nq))
        self.grips = wp.zeros((worlds, self._arms))
        self._goals = [wp.zeros((worlds, self._arms), dtype) for dtype in (wp.vec3, wp.mat33)]

    def set_goals(self, data: mw.Data) -> None:
        """Turns the actions into goals. It needs the poses of a control step's first substep."""
        inputs = [self._tables, self.actions, data.site_xpos, data.site_xquat]
        wp.launch(_set_goals, (data.nworld, self._arms), inputs, [self.grips, *self._goals, data.ctrl], block_dim=32)

    def set_torques(self, data: mw.Data) -> None:
        state = [data.qpos, data.qvel, data.site_xpos, data.site_xquat, data.subtree_com, data.cdof, data.M]
        inputs = [self._tables, *self._goals, self.starts, *state, data.qfrc_bias]
        wp.launch(_set_torques, (data.nworld, self._arms), inputs, [data.ctrl], block_dim=32)
