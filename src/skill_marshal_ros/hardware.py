"""The bridge's side of a robot's standard topics and actions."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from geometry_msgs.msg import Point, PoseStamped, Quaternion, TwistStamped, Vector3
from rclpy.node import Node
from sensor_msgs.msg import CompressedImage, Image, JointState

from skill_marshal_core.bridge.arms import Motion
from skill_marshal_core.bridge.profile import Arm, Profile
from skill_marshal_core.bridge.sensors import STATIC, Fault, Link, Sensors
from skill_marshal_ros import qos
from skill_marshal_ros.drivers import ControllerState, restamper_of, standard_types
from skill_marshal_ros.grippers import GripperLink
from skill_marshal_ros.inbox import Inbox
from skill_marshal_ros.observations import nanoseconds
from skill_marshal_ros.runtime import every

if TYPE_CHECKING:
    from skill_marshal_core.bridge.cameras import CameraFeed
    from skill_marshal_core.bridge.encodings import Frame

_HOLD_REPEATS = 4
_IDLE_SECONDS = 0.1


def _xyz(kind: Any, values: Any) -> Any:
    return kind(**dict(zip("xyzw", values.tolist(), strict=False)))


def _joints_named(fields: set[str], message: Any) -> list[str]:
    """A message's joints, if it has all the `fields` that are read: then an older one can add nothing."""
    return list(message.name) if all(getattr(message, field) for field in fields) else []


def _frames_named(message: Any) -> list[str]:
    return [each.child_frame_id for each in message.transforms]


def _frame_of(message: Any, encoding: str | None) -> Frame:
    from skill_marshal_core.bridge.encodings import CompressedFrame, RawFrame

    if isinstance(message, CompressedImage):
        return CompressedFrame(message.format, message.data)
    layout = (message.height, message.width, message.step)
    return RawFrame(encoding or message.encoding, *layout, message.data, bool(message.is_bigendian))


class Sources:
    """Subscribes to a profile's sources, and puts their newest messages into `sensors` whenever those are read."""

    def __init__(self, node: Node, profile: Profile, sensors: Sensors) -> None:
        self._node, self._clock, self._sensors = node, node.get_clock(), sensors
        self._inboxes: list[tuple[Inbox, Callable[[Any, float], None]]] = []
        self._joint_topics = sorted({joints.topic for joints in profile.joints.values()})
        for topic in self._joint_topics:
            fields = {
                j.field.replace("derived_velocity", "position") for j in profile.joints.values() if j.topic == topic
            }
            inbox = Inbox(node, JointState, topic, qos.SENSOR, functools.partial(_joints_named, fields))
            self._inboxes.append((inbox, functools.partial(self._on_joints, topic)))
        for topic in {source.topic for source in profile.poses.values() if source.topic}:
            inbox = Inbox(node, PoseStamped, topic, qos.NEWEST, lambda _: ())
            self._inboxes.append((inbox, functools.partial(self._on_pose, topic)))
        if profile.needs_tf:
            kind = standard_types("tf2_msgs.msg", "tf frames").TFMessage
            self._inboxes.append((Inbox(node, kind, profile.tf, qos.SENSOR, _frames_named), self._on_tf))
            node.create_subscription(kind, f"{profile.tf}_static", lambda m: self._on_tf(m, STATIC), qos.HISTORY)
        self._cameras: list[tuple[Inbox, CameraFeed]] = []
        for feed in sensors.cameras.values():
            kind = CompressedImage if feed.source.is_compressed else Image
            self._cameras.append((Inbox(node, kind, feed.source.topic, qos.CAMERA, lambda _: ()), feed))
        sensors.refresh = self._refresh
        every(node, _IDLE_SECONDS, self._refresh)

    def doubts(self) -> list[str]:
        """Warnings for the diagnostics, of sources whose stamps or images cannot be trusted."""
        doubts = [restamper_of(self._node, topic) for topic in self._joint_topics]
        return list(filter(None, doubts + [feed.doubt() for _, feed in self._cameras]))

    def camera_values(self) -> dict[str, float | None]:
        """Each camera's age in seconds and rate in Hz, for the diagnostics."""
        self._refresh()
        now, values = time.monotonic(), dict[str, float | None]()
        for name, feed in self._sensors.cameras.items():
            age = feed.age(now)
            values |= {f"{name}_age": age and round(age, 3), f"{name}_rate": round(feed.rate(now), 1)}
        return values

    def _refresh(self) -> None:
        for inbox, put in self._inboxes:
            for message, arrival in inbox.take():
                put(message, arrival)
        for inbox, feed in self._cameras:
            if newest := inbox.take_newest():
                message, arrival, count = newest
                frame, stamp = _frame_of(message, feed.source.encoding), nanoseconds(message.header.stamp)
                feed.put(frame, self._time_of(message.header, arrival), stamp, arrival, count)

    def _time_of(self, header: Any, arrival: float) -> float:
        """When a message was true, on the steady clock: at its stamp if it has one, and no later than its arrival."""
        stamp = nanoseconds(header.stamp)
        return min(arrival, time.monotonic() - (self._clock.now().nanoseconds - stamp) / 1e9) if stamp else arrival

    def _on_joints(self, topic: str, message: Any, arrival: float) -> None:
        fields = {field: getattr(message, field) for field in ("position", "velocity", "effort")}
        stamp = message.header.stamp.sec + message.header.stamp.nanosec / 1e9
        self._sensors.put_joints(topic, message.name, fields, self._time_of(message.header, arrival), stamp)

    def _on_pose(self, topic: str, message: Any, arrival: float) -> None:
        pose = message.pose
        self._sensors.topics[topic] = self._link(message.header, pose.position, pose.orientation, arrival)

    def _on_tf(self, message: Any, arrival: float) -> None:
        for each in message.transforms:
            link = self._link(each.header, each.transform.translation, each.transform.rotation, arrival)
            self._sensors.tf[each.child_frame_id.lstrip("/")] = link

    def _link(self, header: Any, p: Any, q: Any, arrival: float) -> Link:
        true_at = STATIC if arrival == STATIC else self._time_of(header, arrival)
        return Link(header.frame_id.lstrip("/"), (p.x, p.y, p.z, q.x, q.y, q.z, q.w), true_at)


class ArmLink:
    """Sends one arm's commands to its topic, and its gripper's goals to its action."""

    def __init__(self, node: Node, arm: Arm, on_fault: Callable[[str], None]) -> None:
        self._node, self._arm = node, arm
        kind = PoseStamped if arm.type == "pose" else TwistStamped
        self._publisher = node.create_publisher(kind, arm.topic, qos.CONTROL)
        self._repeats: list[Any] = []
        self._gripper = GripperLink(node, arm.gripper, on_fault) if arm.gripper else None
        names = [arm.topic, arm.gripper.action] if arm.gripper else [arm.topic]
        self._controllers = [ControllerState(node, name) for name in names]

    def doubts(self) -> list[str]:
        """Warnings for the diagnostics."""
        return [self._gripper.doubt] if self._gripper and self._gripper.doubt else []

    def check_connected(self) -> None:
        """Raises `Fault` unless the arm's controller, and its gripper's if it has one, are listening and active."""
        if not self._publisher.get_subscription_count():
            raise Fault(f"no controller subscribes to {self._publisher.topic_name} as a {self._arm.type}")
        if self._gripper:
            self._gripper.check_connected()
        for controller in self._controllers:
            controller.check_active()

    def move(self, motion: Motion, repeats: int = 0) -> None:
        """Publishes `motion` as a pose or a twist, and leaves `repeats` copies for `repeat` to send."""
        if self._arm.type == "pose":
            message = PoseStamped()
            message.pose.position = _xyz(Point, motion.target.position)
            message.pose.orientation = _xyz(Quaternion, motion.target.orientation)
        else:
            message, twist = TwistStamped(), np.array([motion.linear, motion.angular])
            if self._arm.unitless:
                twist = np.clip(twist / np.array(self._arm.unitless)[:, None], -1, 1)
            message.twist.linear, message.twist.angular = (_xyz(Vector3, part) for part in twist)
        message.header.frame_id, message.header.stamp = self._arm.frame, self._node.get_clock().now().to_msg()
        self._publisher.publish(message)
        self._repeats = [message] * repeats

    def hold(self, motion: Motion) -> None:
        """Publishes a command that keeps the arm still.

        A controller may listen at best effort, so `repeat` sends it a few more times. Then the topic is left to others.
        """
        self.move(motion, _HOLD_REPEATS)
        if self._gripper:
            self._gripper.rest()

    @property
    def is_silent(self) -> bool:
        """Whether it has no repeat of a hold left to send."""
        return not self._repeats

    def repeat(self) -> None:
        """Publishes the latest hold again, if any of its repeats are left."""
        if self._repeats:
            self._publisher.publish(self._repeats.pop())

    def grip(self, position: float) -> None:
        """Asks the gripper for `position`. `on_fault` is called if it rejects or fails the goal."""
        if self._gripper:
            self._gripper.grip(position)
