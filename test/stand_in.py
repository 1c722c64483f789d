"""Pandas in MuJoCo that speak standard ROS messages only, as ros2_control would. They know nothing of features."""

import contextlib
import itertools
import random
import time

import mujoco
import numpy as np
import rclpy
from geometry_msgs.msg import Point, PoseStamped, Quaternion, TransformStamped, TwistStamped, Vector3
from numpy.linalg import inv
from rclpy.executors import SingleThreadedExecutor, TimeoutException
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState
from tf2_msgs.msg import TFMessage

from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_ros import qos
from stand_in_drivers import PositionController

PERIOD = 0.05


class StandIn:
    """Steps once for each command, and then moves /clock on, so that no load can change an episode.

    `arms` has each arm's controller name, its base frame and its command's type. Poses are 4 x 4 matrices.
    Unless it is `active`, it takes commands and stays as it is.
    """

    def __init__(self, near, task, arms, gripper=PositionController):
        self.node = rclpy.create_node("stand_in", namespace=near.get_namespace(), context=near.context)
        self.world, self.arms, self.nanoseconds = NativeWorld(task), arms, 10**9
        self.commands, self.gripper, self.flags = {}, gripper(self.node), []
        self.active = True
        self._executor = SingleThreadedExecutor(context=near.context)
        self._executor.add_node(self.node)
        self._publishers, self._random = {}, random.Random(0)
        for number, (controller, _, kind) in enumerate(arms):
            self.node.create_subscription(kind, f"{controller}/target_frame", self._receiver(number), qos.CONTROL)

    def reset(self, seed):
        self.flags = [bool(self.world.reset(np.array([seed])).success[0])]
        self.publish()

    def run_until(self, done):
        deadline = time.monotonic() + 300
        while not done():
            assert time.monotonic() < deadline, "it never happened"
            self._executor.spin_once(timeout_sec=0.01)
            if len(self.commands) == len(self.arms):
                # A gripper's goal is sent before its arm's command, but may be handed over after it.
                with contextlib.suppress(TimeoutException):
                    while True:
                        self._executor.wait_for_ready_callbacks(timeout_sec=0)[0]()
                self._step()

    def publish(self):
        self.nanoseconds += round(PERIOD * 1e9)
        self.commands, data = {}, self.world.datas[0]
        if len(self.arms) == 2:
            for number, (controller, base, _) in enumerate(self.arms):
                self._send_pose(f"{controller}/current_pose", base, self._hand(number))
        else:
            self._send_pose("cube/pose", "panda_link0", self._in_base(0, "cube_main"))
            links = {f"panda_link{n}": self._in_base(0, f"robot0_link{n}") for n in range(8)}
            chain = [*links.items(), ("panda_hand", self._hand(0))]
            hops = [self._transform(*parent, *child) for parent, child in itertools.pairwise(chain)]
            self._send("/tf", TFMessage(transforms=self._random.sample(hops, len(hops))))
            names = [*(f"panda_joint{n}" for n in range(1, 8)), "panda_finger_joint1", "panda_finger_joint2"]
            order, signs = self._random.sample(range(9), 9), np.array([1] * 8 + [-1])
            joints = JointState(name=[names[each] for each in order])
            joints.position, joints.velocity = ((signs * v[:9])[order].tolist() for v in (data.qpos, data.qvel))
            self._send("joint_states", self._stamped(joints, ""))
        self._send("/clock", Clock(clock=Time(nanoseconds=self.nanoseconds).to_msg()))

    def _step(self):
        if not self.active:
            self.publish()
            return
        actions = []
        for number, command in sorted(self.commands.items()):
            hand = self._hand(number)
            if isinstance(command, TwistStamped):
                shift, turn = (PERIOD * _numbers(v) for v in (command.twist.linear, command.twist.angular))
                turned = _quaternion(hand)
                mujoco.mju_quatIntegrate(turned, hand[:3, :3].T @ turn, 1)
                target = _pose(hand[:3, 3] + shift, turned)
            else:
                target = _pose(_numbers(command.pose.position), np.roll(_numbers(command.pose.orientation), 1))
            # robosuite's controller takes a step of the grip site, in units of 0.05 m and 0.5 rad.
            change, tip, turn = (
                target @ inv(hand),
                self._in_base(number, f"gripper{number}_right_eef")[:, 3],
                np.zeros(3),
            )
            mujoco.mju_quat2Vel(turn, _quaternion(change), 1)
            actions += [*(change @ tip - tip)[:3] / 0.05, *turn / 0.5]
        if len(self.arms) == 1:
            self.gripper.advance(PERIOD, float(self.world.datas[0].qpos[7]))
            if self.gripper.target is not None:
                self.world.grips[0, 0] = 1 - self.gripper.target / 0.02
            actions.append(0.0)
        self.flags.append(bool(self.world.step(np.array([actions]), np.ones(1, bool)).success[0]))
        self.publish()

    def _receiver(self, number):
        def receive(command):
            assert command.header.frame_id == self.arms[number][1]
            if Time.from_msg(command.header.stamp).nanoseconds == self.nanoseconds:
                self.commands[number] = command

        return receive

    def _in_base(self, number, name):
        base, body = (self.world.datas[0].body(each) for each in (f"robot{number}_link0", name))
        return inv(_pose(base.xpos, base.xquat)) @ _pose(body.xpos, body.xquat)

    def _hand(self, number):
        """The Panda's URDF puts a hand with fingers 0.5 mm further out than robosuite does."""
        further = _pose([0, 0, 0.0005 if len(self.arms) == 1 else 0], np.array([1.0, 0, 0, 0]))
        return self._in_base(number, f"robot{number}_right_hand") @ further

    def _fields(self, pose, kind):
        """A quaternion's sign is left to chance, as tf leaves it."""
        quaternion = self._random.choice([1, -1]) * _quaternion(pose)
        position = kind(**dict(zip("xyz", pose[:3, 3].tolist(), strict=True)))
        return position, Quaternion(**dict(zip("wxyz", quaternion.tolist(), strict=True)))

    def _transform(self, parent, above, child, below):
        message = TransformStamped(child_frame_id=child)
        message.transform.translation, message.transform.rotation = self._fields(inv(above) @ below, Vector3)
        return self._stamped(message, parent)

    def _send_pose(self, topic, frame, pose):
        message = PoseStamped()
        message.pose.position, message.pose.orientation = self._fields(pose, Point)
        self._send(topic, self._stamped(message, frame))

    def _stamped(self, message, frame):
        message.header.frame_id, message.header.stamp = frame, Time(nanoseconds=self.nanoseconds).to_msg()
        return message

    def _send(self, topic, message):
        if topic not in self._publishers:
            self._publishers[topic] = self.node.create_publisher(type(message), topic, qos.CONTROL)
        self._publishers[topic].publish(message)


def _pose(position, quaternion):
    pose, rotation = np.eye(4), np.zeros(9)
    mujoco.mju_quat2Mat(rotation, quaternion)
    pose[:3, :3], pose[:3, 3] = rotation.reshape(3, 3), position
    return pose


def _quaternion(pose):
    """w, x, y, z."""
    quaternion = np.zeros(4)
    mujoco.mju_mat2Quat(quaternion, pose[:3, :3].flatten())
    return quaternion


def _numbers(message):
    return np.array([getattr(message, name) for name in message.get_fields_and_field_types()])
