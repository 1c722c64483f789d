"""Sends a gripper's positions to whichever kind of action server its profile names."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from typing import Any

from rclpy.action import ActionClient
from rclpy.node import Node
from rclpy.validate_topic_name import validate_topic_name

from skill_marshal_core.bridge.profile import Gripper
from skill_marshal_core.bridge.sensors import Fault
from skill_marshal_ros.drivers import FORBIDDEN, action_type, gripper_command, standard_types
from skill_marshal_ros.franka_hand import FrankaHand
from skill_marshal_ros.runtime import every

_GRASP = "franka_msgs/action/Grasp"
_UNCALLABLE: tuple[type[Exception], ...] = (AttributeError, *FORBIDDEN)
"""The first is for a `control_msgs` that is too old to have the server's type."""


def _parallel_command(gripper: Gripper, position: float) -> Any:
    """A value that is left empty is the controller's own."""
    goal = standard_types("control_msgs.action", "a gripper").ParallelGripperCommand.Goal()
    goal.command.position = [position]
    for field, value in (("name", gripper.joint), ("velocity", gripper.speed), ("effort", gripper.max_effort)):
        setattr(goal.command, field, [value] if value else [])
    return goal


_POSITION_GOALS = {
    "control_msgs/action/GripperCommand": gripper_command,
    "control_msgs/action/ParallelGripperCommand": _parallel_command,
}


class _PositionGripper:
    """A gripper whose newest goal replaces the one before without letting go, as those of ros2_controllers do.

    A goal's result is not read: a gripper that stalls on an object aborts, and still holds it.
    """

    doubt = ""

    def __init__(self, node: Node, gripper: Gripper, kind: str, on_fault: Callable[[str], None]) -> None:
        self._gripper, self._goal, self._on_fault = gripper, _POSITION_GOALS[kind], on_fault
        types = standard_types("control_msgs.action", "a gripper")
        self.clients = [ActionClient(node, getattr(types, posixpath.basename(kind)), gripper.action)]

    def grip(self, position: float) -> None:
        def on_answer(future: Any) -> None:
            if not future.result().accepted:
                self._on_fault(f"{self._gripper.action} rejected the position {position:g}")

        self.clients[0].send_goal_async(self._goal(self._gripper, position)).add_done_callback(on_answer)

    def rest(self) -> None:
        pass


class GripperLink:
    """Finds out from the ROS graph which kind of gripper offers the profile's action, and drives it.

    Calls `on_fault` with a sentence when the gripper rejects or fails a goal.
    """

    def __init__(self, node: Node, gripper: Gripper, on_fault: Callable[[str], None]) -> None:
        standard_types("control_msgs.action", "a gripper")
        self._node, self._gripper, self._on_fault = node, gripper, on_fault
        self._driver: _PositionGripper | FrankaHand | None = None
        self._refusal = ""
        validate_topic_name(gripper.action)
        self._connect()
        every(node, 0.25, self._connect)

    @property
    def doubt(self) -> str:
        """A warning for the diagnostics, or empty."""
        return self._driver.doubt if self._driver else ""

    def check_connected(self) -> None:
        """Raises `Fault` unless the gripper's server is there, and of a kind that the bridge can drive."""
        if self._driver and all(client.server_is_ready() for client in self._driver.clients):
            return
        if self._refusal:
            raise Fault(self._refusal)
        kind = action_type(self._node, self._gripper.action)
        if kind and not self._driver and kind not in (*_POSITION_GOALS, _GRASP):
            known = ", ".join([*_POSITION_GOALS, _GRASP])
            raise Fault(f"the action {self._gripper.action} is a {kind}, and the bridge drives {known}")
        raise Fault(f"nobody offers the action {self._gripper.action}")

    def grip(self, position: float) -> None:
        if self._driver:
            self._driver.grip(position)

    def rest(self) -> None:
        """Ends an episode: a goal that still waits its turn is never sent."""
        if self._driver:
            self._driver.rest()

    def _connect(self) -> None:
        if self._refusal or isinstance(self._driver, FrankaHand):
            return
        try:
            self._choose_driver()
        except _UNCALLABLE as error:
            self._refusal = f"the bridge cannot call the action {self._gripper.action}: {error}"

    def _choose_driver(self) -> None:
        """The Franka Hand also offers a `GripperCommand`, which may be found before its other actions are."""
        node, gripper = self._node, self._gripper
        if action_type(node, posixpath.join(posixpath.dirname(gripper.action), "grasp")) == _GRASP:
            if self._driver or action_type(node, gripper.action):
                self._driver = FrankaHand(node, gripper, self._on_fault)
        elif not self._driver and (kind := action_type(node, gripper.action)) in _POSITION_GOALS:
            self._driver = _PositionGripper(node, gripper, kind, self._on_fault)
