"""Keeps a simulated robot busy with goals, as a user's application would."""

from __future__ import annotations

import time
from typing import Any

from rclpy.action import ActionClient
from rclpy.node import Node
from skill_marshal import action, msg

from skill_marshal_ros import qos
from skill_marshal_ros.runtime import LOG, every

_PAUSE_SECONDS = 2.0


class GoalLoop:
    """Asks the scheduler for one episode after another, and logs the success rate of each generation."""

    def __init__(self, node: Node, composition: str) -> None:
        self._client = ActionClient(node, action.ExecuteComposition, "scheduler/execute")
        node.create_subscription(msg.SchedulerStatus, "scheduler/status", self._on_status, qos.LATCHED)
        self._composition, self._status = composition, msg.SchedulerStatus()
        self._quiet_since = 0.0
        self._generation, self._successes, self._episodes = 0, 0, 0
        every(node, 0.25, self._restart_if_idle)

    def _on_status(self, status: Any) -> None:
        self._status, self._quiet_since = status, time.monotonic()

    def _restart_if_idle(self) -> None:
        """Sends a goal if the scheduler has been idle for a while, as when it restarted and left one unanswered."""
        if self._status.state == "idle" and time.monotonic() - self._quiet_since > _PAUSE_SECONDS:
            self._ask()

    def _ask(self) -> None:
        self._quiet_since = time.monotonic()
        if self._status.generation and self._client.server_is_ready():
            sent = self._client.send_goal_async(action.ExecuteComposition.Goal(composition=self._composition))
            sent.add_done_callback(lambda _: sent.result().get_result_async().add_done_callback(self._on_result))

    def _on_result(self, future: Any) -> None:
        result = future.result().result
        if result.code:
            LOG.warning("%s did not finish: %s", self._composition, result.message)
            return
        if result.generation != self._generation:
            self._generation, self._successes, self._episodes = result.generation, 0, 0
        self._successes, self._episodes = self._successes + result.success, self._episodes + 1
        if self._episodes % 10 == 0:
            LOG.info("generation %d: %d of %d episodes succeeded", result.generation, self._successes, self._episodes)
        self._ask()
