"""robosuite's operational-space controller and grippers as Warp kernels, one thread an arm.

The law is that of `sim/native/kernel/operational_space.py`. With M = L L^T and the rows of J L^-T as B, its W is B B^T.
Forming that product would square the condition number, which float32 cannot afford near a stretched
arm, so W's triangular factor comes from Gram-Schmidt on B.

An arm of fewer than seven joints is padded with joints of unit mass that move nothing.
"""

# Kernels are in Warp's own language. Warp checks their types when it compiles them, and mypy cannot.
# mypy: ignore-errors

import mujoco_warp as mw
import numpy as np
import warp as wp

from skill_marshal_core.sim.scene.control import JOINTS, POSTURE_KD, POSTURE_KP, Control
from skill_marshal_core.sim.warp.algebra import Matrix, Vector, cholesky, divide, gram_factor, rotation_of, substitute

wp.set_module_options({"enable_backward": False})


@wp.struct
class _Tables:
    """The arrays of a `Control`, on the device."""

    first_joint: wp.array[int]
    first_motor: wp.array[int]
    first_action: wp.array[int]
    joints: wp.array[int]
    mount: wp.array[int]
    mount_joints: wp.array[int]
    goal_site: wp.array[int]
    finger_motors: wp.array[int]
    finger_grips: wp.array[int]
    finger_laws: wp.array[wp.vec2]
    grip_actions: wp.array[int]
    grip_laws: wp.array[wp.vec3]
    site: wp.array[int]
    root: wp.array[int]
    frame: wp.array[wp.mat33]
    inertia: wp.array3d[int]
    limits: wp.array[wp.vec2]
    position_scale: float
    rotation_scale: float
    kp: float
    kd: float
    uncoupled: wp.bool


@wp.kernel
def _set_goals(
    tables: _Tables,
    actions: wp.array2d[float],
    site_xpos: wp.array2d[wp.vec3],
    site_xquat: wp.array2d[wp.quat],
    positions: wp.array2d[wp.vec3],
    rotations: wp.array2d[wp.mat33],
) -> None:
    world, arm = wp.tid()
    action, first, site = actions[world], tables.first_action[arm], tables.site[arm]
    move = tables.frame[arm] @ wp.vec3(action[first], action[first + 1], action[first + 2])
    turn = wp.vec3()
    if tables.rotation_scale != 0.0:
        turn = tables.frame[arm] @ wp.vec3(action[first + 3], action[first + 4], action[first + 5])
    change = wp.quat_from_axis_angle(wp.normalize(turn), wp.length(turn) * tables.rotation_scale)
    position = site_xpos[world, site]
    rotation, base = rotation_of(site_xquat[world, site]), tables.goal_site[arm]
    if base >= 0:
        inverse = wp.transpose(rotation_of(site_xquat[world, base]))
        position = inverse @ (position - site_xpos[world, base])
        rotation = inverse @ rotation
    positions[world, arm] = position + move * tables.position_scale
    rotations[world, arm] = wp.quat_to_matrix(change) @ rotation


@wp.kernel
def _move_grippers(
    tables: _Tables, actions: wp.array2d[float], grips: wp.array2d[float], ctrl: wp.array2d[float]
) -> None:
    world = wp.tid()
    for grip in range(tables.grip_actions.shape[0]):
        law, asked = tables.grip_laws[grip], actions[world, tables.grip_actions[grip]]
        # Warp's sign of zero is 1, and a dropped action must leave the gripper alone.
        push = wp.where(law[2] != 0.0 and asked != 0.0, wp.sign(asked), asked)
        grips[world, grip] = wp.clamp(law[0] * grips[world, grip] + law[1] * push, -1.0, 1.0)
    for finger in range(tables.finger_motors.shape[0]):
        motor, follows = tables.finger_motors[finger], tables.finger_laws[finger]
        target = follows[0] * grips[world, tables.finger_grips[finger]] + follows[1]
        low, high = tables.limits[motor][0], tables.limits[motor][1]
        ctrl[world, motor] = 0.5 * (high + low + (high - low) * target)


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
    first, site, joints = tables.first_joint[arm], tables.site[arm], tables.joints[arm]
    hand = site_xpos[world, site]
    reach = hand - subtree_com[world, tables.root[arm]]
    mass, jacobian, speed, pull = Matrix(), Matrix(), Vector(), Vector()
    for j in range(JOINTS):
        mass[j, j] = 1.0
        if j < joints:
            motion = cdof[world, first + j]
            angular = wp.spatial_top(motion)
            linear = wp.spatial_bottom(motion) + wp.cross(angular, reach)
            for i in range(3):
                jacobian[i, j] = linear[i]
                jacobian[3 + i, j] = angular[i]
            for i in range(JOINTS):
                if i < joints:
                    mass[j, i] = packed_mass[world, tables.inertia[arm, j, i]]
            speed[j] = qvel[world, first + j]
            pull[j] = POSTURE_KP * (starts[world, first + j] - qpos[world, first + j]) - POSTURE_KD * speed[j]

    lower = cholesky(mass)
    whitened, turning = Matrix(), Matrix()
    for i in range(6):
        whitened[i] = substitute(lower, jacobian[i])
    for i in range(3):
        turning[3 + i] = whitened[3 + i]
    whole = gram_factor(whitened)
    moving = Matrix()
    for i in range(3):
        moving[i] = whole[i]

    position = positions[world, arm]
    rotation = rotations[world, arm]
    base = tables.goal_site[arm]
    if base >= 0:
        frame = rotation_of(site_xquat[world, base])
        position = site_xpos[world, base] + frame @ position
        rotation = frame @ rotation
    velocity = jacobian @ speed
    for k in range(tables.mount_joints[arm]):
        carried = cdof[world, first + k] * qvel[world, first + k]
        lever = site_xpos[world, tables.mount[arm]] - subtree_com[world, tables.root[arm]]
        spin = wp.spatial_top(carried)
        slide = wp.spatial_bottom(carried) + wp.cross(spin, lever)
        velocity -= Vector(slide[0], slide[1], slide[2], spin[0], spin[1], spin[2], 0.0)

    axes, wanted = wp.transpose(rotation_of(site_xquat[world, site])), wp.transpose(rotation)
    twist = 0.5 * (wp.cross(axes[0], wanted[0]) + wp.cross(axes[1], wanted[1]) + wp.cross(axes[2], wanted[2]))
    shift = position - hand
    error = Vector(shift[0], shift[1], shift[2], twist[0], twist[1], twist[2], 0.0)
    push = tables.kp * error - tables.kd * velocity
    apart = whole
    if tables.uncoupled:
        apart = moving + gram_factor(turning)
    wrench = divide(apart, push) - divide(whole, jacobian @ pull)
    torque = wp.transpose(jacobian) @ wrench + mass @ pull
    for j in range(JOINTS):
        if j < joints:
            motor = tables.first_motor[arm] + j
            limits = tables.limits[motor]
            ctrl[world, motor] = wp.clamp(torque[j] + bias[world, first + j], limits[0], limits[1])


class Controller:
    """The controller's inputs and state, with one row for each world.

    Attributes:
        actions: (worlds, size), in [-1, 1].
        starts: (worlds, nq) The episode's start `qpos`.
        grips: (worlds, grips) The grippers' state.
    """

    def __init__(self, control: Control, worlds: int, nq: int, action_size: int) -> None:
        self._tables = _Tables()
        for name, field in _Tables.vars.items():
            value = getattr(control, name)
            setattr(self._tables, name, wp.array(value, field.type.dtype) if isinstance(value, np.ndarray) else value)
        self._arms = len(control.site)
        self.actions, self.starts = wp.zeros((worlds, action_size)), wp.zeros((worlds, nq))
        self.grips = wp.zeros((worlds, len(control.grip_actions)))
        self._goals = [wp.zeros((worlds, self._arms), dtype) for dtype in (wp.vec3, wp.mat33)]

    def set_goals(self, data: mw.Data) -> None:
        """Turns the actions into goals. It needs the poses of a control step's first substep."""
        inputs = [self._tables, self.actions, data.site_xpos, data.site_xquat]
        wp.launch(_set_goals, (data.nworld, self._arms), inputs, self._goals, block_dim=32)
        if self.grips.size:
            wp.launch(_move_grippers, data.nworld, [self._tables, self.actions], [self.grips, data.ctrl], block_dim=32)

    def set_torques(self, data: mw.Data) -> None:
        state = [data.qpos, data.qvel, data.site_xpos, data.site_xquat, data.subtree_com, data.cdof, data.M]
        inputs = [self._tables, *self._goals, self.starts, *state, data.qfrc_bias]
        wp.launch(_set_torques, (data.nworld, self._arms), inputs, [data.ctrl], block_dim=32)
