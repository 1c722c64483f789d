"""The bridge's side of a robot's standard topics and actions."""

from __future__ import annotations

import functools
import importlib
import time
from collections.abc import Callable
from typing import Any

from geometry_msgs.msg import Point, PoseStamped, Quaternion, TwistStamped, Vector3
from rclpy.action import ActionClient
from rclpy.node import Node
from sensor_msgs.msg import JointState

from skill_marshal_core.bridge.arms import Motion
from skill_marshal_core.bridge.profile import Arm, Profile
from skill_marshal_core.bridge.sensors import STATIC, Fault, Link, Sensors
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_ros import qos

_HOLD_REPEATS = 4


def _standard_types(module: str, use: str) -> Any:
    """Imports from `tf2_msgs` or `control_msgs`, which have no wheels, or says which ROS package to install."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.split(".")[0]
        raise MarshalError(
            Code.UNAVAILABLE,
            f"the profile uses {use}, which needs the ROS package {package}: install ros-$ROS_DISTRO-"
            f"{package.replace('_', '-')}. Joint states, and poses in the profile's own frames, work without it",
        ) from None


def _xyz(kind: Any, values: Any) -> Any:
    return kind(**dict(zip("xyzw", values.tolist(), strict=False)))


class Sources:
    """Subscribes to a profile's sources, and puts what comes into `sensors`."""

    def __init__(self, node: Node, profile: Profile, sensors: Sensors) -> None:
        self._clock, self._sensors = node.get_clock(), sensors
        for topic in {joints.topic for joints in profile.joints.values()}:
            node.create_subscription(JointState, topic, functools.partial(self._on_joints, topic), qos.SENSOR)
        for topic in {source.topic for source in profile.poses.values() if source.topic}:
            node.create_subscription(PoseStamped, topic, functools.partial(self._on_pose, topic), qos.NEWEST)
        if profile.needs_tf:
            kind = _standard_types("tf2_msgs.msg", "tf frames").TFMessage
            node.create_subscription(kind, profile.tf, functools.partial(self._on_tf, False), qos.SENSOR)
            node.create_subscription(kind, f"{profile.tf}_static", functools.partial(self._on_tf, True), qos.HISTORY)

    def _time_of(self, header: Any) -> float:
        """When a message was true, on the steady clock: now, less the age of its stamp if it has one."""
        stamp = header.stamp.sec * 10**9 + header.stamp.nanosec
        return time.monotonic() - (max(0, self._clock.now().nanoseconds - stamp) / 1e9 if stamp else 0)

    def _on_joints(self, topic: str, message: Any) -> None:
        fields = {field: getattr(message, field) for field in ("position", "velocity", "effort")}
        self._sensors.put_joints(topic, message.name, fields, self._time_of(message.header))

    def _on_pose(self, topic: str, message: Any) -> None:
        self._sensors.topics[topic] = self._link(message.header, message.pose.position, message.pose.orientation)

    def _on_tf(self, static: bool, message: Any) -> None:
        for each in message.transforms:
            link = self._link(each.header, each.transform.translation, each.transform.rotation)
            self._sensors.tf[each.child_frame_id.lstrip("/")] = link._replace(time=STATIC) if static else link

    def _link(self, header: Any, p: Any, q: Any) -> Link:
        return Link(header.frame_id.lstrip("/"), (p.x, p.y, p.z, q.x, q.y, q.z, q.w), self._time_of(header))


class ArmLink:
    """Sends one arm's commands to its topic, and its gripper's goals to its action."""

    def __init__(self, node: Node, arm: Arm, on_fault: Callable[[str], None]) -> None:
        self._node, self._arm, self._on_fault = node, arm, on_fault
        kind = PoseStamped if arm.type == "pose" else TwistStamped
        self._publisher = node.create_publisher(kind, arm.topic, qos.CONTROL)
        self._repeats: list[Any] = []
        if arm.gripper:
            self._grip = _standard_types("control_msgs.action", "a gripper").GripperCommand
            self._gripper = ActionClient(node, self._grip, arm.gripper.action)

    def check_connected(self) -> None:
        """Raises `Fault` unless the arm's controller, and its gripper's if it has one, are listening."""
        if not self._publisher.get_subscription_count():
            raise Fault(f"no controller subscribes to {self._publisher.topic_name} as a {self._arm.type}")
        if self._arm.gripper and not self._gripper.server_is_ready():
            raise Fault(f"nobody offers the action {self._arm.gripper.action}")

    def move(self, motion: Motion, repeats: int = 0) -> None:
        """Publishes `motion` as a pose or a twist, and leaves `repeats` copies for `repeat` to send."""
        if self._arm.type == "pose":
            message = PoseStamped()
            message.pose.position = _xyz(Point, motion.target.position)
            message.pose.orientation = _xyz(Quaternion, motion.target.orientation)
        else:
            message = TwistStamped()
            message.twist.linear, message.twist.angular = _xyz(Vector3, motion.linear), _xyz(Vector3, motion.angular)
        message.header.frame_id, message.header.stamp = self._arm.frame, self._node.get_clock().now().to_msg()
        self._publisher.publish(message)
        self._repeats = [message] * repeats

    def hold(self, motion: Motion) -> None:
        """Publishes a command that keeps the arm still.

        A controller may listen at best effort, so `repeat` sends it a few more times. Then the topic is left to others.
        """
        self.move(motion, _HOLD_REPEATS)

    def repeat(self) -> None:
        """Publishes the latest hold again, if any of its repeats are left."""
        if self._repeats:
            self._publisher.publish(self._repeats.pop())

    def grip(self, position: float) -> None:
        """Sends the gripper a goal, and calls `on_fault` if it is rejected.

        A goal's result is not read: a gripper that stalls on an object aborts, and still holds it.
        """
        if (gripper := self._arm.gripper) is None:
            return

        def on_answer(future: Any) -> None:
            if not future.result().accepted:
                self._on_fault(f"{gripper.action} rejected the position {position:g}")

        goal = self._grip.Goal()
        goal.command.position, goal.command.max_effort = position, gripper.max_effort
        self._gripper.send_goal_async(goal).add_done_callback(on_answer)
