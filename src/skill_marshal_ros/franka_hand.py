"""Drives the Franka Hand, whose actions need more care than a position."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from typing import Any

from action_msgs.msg import GoalStatus
from rclpy.action import ActionClient
from rclpy.node import Node
from sensor_msgs.msg import JointState

from skill_marshal_core.bridge.grasping import GraspLatch
from skill_marshal_core.bridge.profile import Gripper
from skill_marshal_core.errors import MarshalError
from skill_marshal_ros import qos
from skill_marshal_ros.drivers import FORBIDDEN, gripper_command, standard_types
from skill_marshal_ros.inbox import Inbox
from skill_marshal_ros.runtime import every

_FRANKA_SPEED = 0.05
"""A finger's speed in m/s, as in the driver's own configuration."""

_ANY_WIDTH = 0.1
"""A tolerance in metres that is wider than the Franka Hand, so that no grasp counts as a miss."""

_ANSWER_SECONDS = 5.0
"""How much longer than its stroke the Franka Hand may take over a goal."""

_NO_GRASP: tuple[type[Exception], ...] = (MarshalError, *FORBIDDEN)


class FrankaHand:
    """The Franka Hand, under `franka_gripper`. It gets one goal to grasp and one to open, and never two at once.

    The hand lets go when a grasp ends further from its width than a tolerance, and when it is told to grasp while it
    holds something. Only its `grasp` action takes a tolerance, so `gripper_action` is the second choice.
    """

    def __init__(self, node: Node, gripper: Gripper, on_fault: Callable[[str], None]) -> None:
        self._gripper, self._on_fault, self._clock = gripper, on_fault, node.get_clock()
        self._driver, self._speed = posixpath.dirname(gripper.action), gripper.speed or _FRANKA_SPEED
        self.doubt, self._states = "", None
        try:
            self._states = Inbox(node, JointState, self._name("joint_states"), qos.NEWEST, lambda _: ())
            types = standard_types("franka_msgs.action", "the Franka Hand")
            self.clients = [ActionClient(node, types.Move, self._name("move"))]
            self.clients.append(ActionClient(node, types.Grasp, self._name("grasp")))
            self._goals = [types.Move.Goal(width=2 * gripper.open, speed=2 * self._speed)]
            grasp = types.Grasp.Goal(width=2 * gripper.closed, speed=2 * self._speed, force=gripper.max_effort)
            grasp.epsilon.inner = grasp.epsilon.outer = _ANY_WIDTH
            self._goals.append(grasp)
        except _NO_GRASP:
            self.doubt = (
                f"the Franka Hand drops what it grasps unless its default_grasp_epsilon.outer is {_ANY_WIDTH:g}; to be "
                f"rid of that, install franka_msgs and allow the bridge {self._name('grasp')}, move and joint_states"
            )
            kind = standard_types("control_msgs.action", "a gripper").GripperCommand
            self.clients = [ActionClient(node, kind, self._name("gripper_action"))] * 2
            self._goals = [gripper_command(gripper, gripper.open), gripper_command(gripper, gripper.closed)]
        self._latch: GraspLatch | None = None
        self._grasping: bool | None = None
        self._finger: float | None = None
        self._held_at: float | None = None
        self._goal: Any = None
        self._due = 0.0
        every(node, 0.25, self._check_answered)

    def grip(self, position: float) -> None:
        self._measure()
        if self._latch is None:
            # Someone may have moved the hand between episodes.
            if self._goal is None and not (self._grasping and self._still_holds()):
                self._grasping = None
            self._latch = GraspLatch(self._gripper, self._grasping or None)
        self._latch.follow(position, self._finger)
        self._send()

    def rest(self) -> None:
        self._latch = None

    def _send(self) -> None:
        if self._goal is None and self._latch and (wanted := self._latch.grasping) not in (None, self._grasping):
            self._grasping = grasp = bool(wanted)
            self._due = self._now() + abs(self._gripper.open - self._gripper.closed) / self._speed + _ANSWER_SECONDS
            self._await(self.clients[grasp].send_goal_async(self._goals[grasp]), self._on_answer)

    def _await(self, future: Any, then: Callable[[Any], None]) -> None:
        self._goal = future
        future.add_done_callback(lambda _: then(future.result()) if future is self._goal else None)

    def _on_answer(self, handle: Any) -> None:
        if handle.accepted:
            self._await(handle.get_result_async(), self._on_result)
        else:
            self._fail("it rejected the goal")

    def _on_result(self, reply: Any) -> None:
        """Fingers that something keeps from opening end their goal with no error, which is contact and no fault."""
        error = getattr(reply.result, "error", "")
        if reply.status != GoalStatus.STATUS_SUCCEEDED and (error or self._grasping):
            self._fail(error or self.doubt or "it gave no cause")
            return
        self._measure()
        self._goal, self._held_at = None, self._finger
        self._send()

    def _check_answered(self) -> None:
        if self._goal is not None and self._now() > self._due:
            self._fail("it did not answer")

    def _fail(self, cause: str) -> None:
        verb = "grasp" if self._grasping else "open"
        self._goal = self._grasping = None
        self._on_fault(f"the Franka Hand {self._driver} failed to {verb}: {cause}")

    def _still_holds(self) -> bool:
        return self._finger is not None and self._held_at is not None and self._finger < self._held_at + 0.001

    def _measure(self) -> None:
        for message, _ in self._states.take() if self._states else ():
            self._finger = next(iter(message.position), None)

    def _name(self, word: str) -> str:
        return posixpath.join(self._driver, word)

    def _now(self) -> float:
        return float(self._clock.now().nanoseconds / 1e9)
