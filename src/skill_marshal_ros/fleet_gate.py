"""The governor's end of the robots' check-ins.

They travel on topics, since every client of a service receives every reply, and each robot would then cost all others.
"""

from __future__ import annotations

import functools
from typing import Any

from rclpy.node import Node
from rclpy.publisher import PublisherEventCallbacks
from skill_marshal import msg

from skill_marshal_core.fleet.check_in import Report
from skill_marshal_core.fleet.desk import FleetDesk
from skill_marshal_ros import qos
from skill_marshal_ros.background import Lane
from skill_marshal_ros.fleet_names import REPORTS, replies_to
from skill_marshal_ros.runtime import LOG


class FleetGate:
    """Answers each report on its robot's own topic, in the order that they came and off the node's executor."""

    def __init__(self, node: Node, desk: FleetDesk) -> None:
        self._node, self._desk, self._lane = node, desk, Lane(node)
        self._publishers: dict[str, Any] = {}
        self._complaint = ""
        node.create_subscription(msg.KeyValue, REPORTS, self._on_report, qos.REQUESTS)

    def _on_report(self, message: Any) -> None:
        self._lane.run(functools.partial(self._answer, message))

    def _answer(self, message: Any) -> None:
        try:
            report = Report.model_validate_json(message.value)
            reply = self._desk.answer(report)
            self._publisher(report.robot).publish(msg.KeyValue(key=report.robot, value=reply.model_dump_json()))
        except Exception as error:
            if self._complaint != (complaint := f"a report of '{message.key:.200}' is not answered: {error!s:.500}"):
                self._complaint = complaint
                LOG.error("%s", complaint)

    def _publisher(self, robot: str) -> Any:
        if robot not in self._publishers:
            # With no event handler, a publisher adds nothing to each turn of the executor.
            quiet = PublisherEventCallbacks(use_default_callbacks=False)
            self._publishers[robot] = self._node.create_publisher(
                msg.KeyValue, replies_to(robot), qos.REPLIES, event_callbacks=quiet
            )
        return self._publishers[robot]
