"""What the ROS graph tells of a robot's drivers: their types, their state, and who restamps their messages."""

from __future__ import annotations

import contextlib
import importlib
import posixpath
from typing import Any

from lifecycle_msgs.msg import State, TransitionEvent
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node

from skill_marshal_core.bridge.profile import Gripper
from skill_marshal_core.bridge.sensors import Fault
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_ros import qos

FORBIDDEN: tuple[type[Exception], ...] = (rclpy_implementation.RCLError, ValueError)
"""What rclpy raises for a topic, and for an action, that a security policy does not allow."""

_RESTAMPERS = ("joint_state_publisher", "joint_state_publisher_gui")


def standard_types(module: str, use: str) -> Any:
    """Imports from a package of messages that has no wheels, or says which ROS package to install."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.split(".")[0]
        raise MarshalError(
            Code.UNAVAILABLE,
            f"the profile uses {use}, which needs the ROS package {package}: install ros-$ROS_DISTRO-"
            f"{package.replace('_', '-')}. Joint states, and poses in the profile's own frames, work without it",
        ) from None


def gripper_command(gripper: Gripper, position: float) -> Any:
    """A `GripperCommand` goal."""
    goal = standard_types("control_msgs.action", "a gripper").GripperCommand.Goal()
    goal.command.position, goal.command.max_effort = position, gripper.max_effort
    return goal


def action_type(node: Node, action: str) -> str:
    """The type that a server offers `action` in, such as `control_msgs/action/GripperCommand`; empty if none does."""
    servers = node.get_publishers_info_by_topic(f"{node.resolve_topic_name(action)}/_action/feedback")
    return str(servers[0].topic_type).removesuffix("_FeedbackMessage") if servers else ""


def restamper_of(node: Node, topic: str) -> str:
    """A warning if `joint_state_publisher` publishes `topic`, or else empty."""
    for publisher in node.get_publishers_info_by_topic(topic):
        if publisher.node_name in _RESTAMPERS:
            return (
                f"{publisher.node_name} restamps {topic}, so old joints, and tf from them, look fresh; "
                "read the topics in its source_list instead"
            )
    return ""


class ControllerState:
    """Follows the lifecycle of the ros2_control controller that owns `name`, a topic or an action.

    A controller keeps its topics and actions when it is deactivated. It has no service that tells its state, but it
    announces each change, so only changes since the bridge started are known. They end with their publisher: a
    driver that starts again may activate the controller before the bridge has found it.
    """

    def __init__(self, node: Node, name: str) -> None:
        self._node, self._inactive = node, set[bytes]()
        self._controller = posixpath.dirname(node.resolve_topic_name(name))
        self._topic = posixpath.join(self._controller, "transition_event")
        with contextlib.suppress(*FORBIDDEN):
            node.create_subscription(TransitionEvent, self._topic, self._on_event, qos.CONTROL)

    def check_active(self) -> None:
        """Raises `Fault` if the controller last announced another state than active."""
        if self._inactive and self._inactive & self._publishers():
            raise Fault(f"the controller {self._controller} is not active")

    def _on_event(self, event: Any) -> None:
        self._inactive = set() if event.goal_state.id == State.PRIMARY_STATE_ACTIVE else self._publishers()

    def _publishers(self) -> set[bytes]:
        return {bytes(each.endpoint_gid) for each in self._node.get_publishers_info_by_topic(self._topic)}
