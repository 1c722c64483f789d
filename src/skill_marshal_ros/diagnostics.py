"""Every node's health, on the topic that `diagnostic_aggregator` and `rqt_runtime_monitor` read."""

from __future__ import annotations

import socket
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from skill_marshal_core.errors import as_marshal_error
from skill_marshal_core.text import printable
from skill_marshal_ros import qos
from skill_marshal_ros.runtime import every

_LEVELS = {"ok": DiagnosticStatus.OK, "warn": DiagnosticStatus.WARN, "error": DiagnosticStatus.ERROR}


class Health(NamedTuple):
    """A node's state of health, for one diagnostic status.

    `message` is one line for a person. Each of `values` is shown as its `str`.
    """

    level: Literal["ok", "warn", "error"]
    message: str
    values: Mapping[str, object] = {}


class Diagnostics:
    """Publishes what `check` returns once a second. The topic is global, so the status bears the node's full name."""

    def __init__(self, node: Node, check: Callable[[], Health]) -> None:
        self._node, self._check = node, check
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", qos.CONTROL)
        every(node, 1.0, self.publish)

    def publish(self) -> None:
        """Publishes the node's health now. Call it for news that should not wait for the next second."""
        try:
            health = self._check()
        except Exception as error:
            health = Health("error", as_marshal_error(error).message)
        status = DiagnosticStatus(
            level=_LEVELS[health.level],
            name=f"{self._node.get_namespace().rstrip('/')}/{self._node.get_name()}",
            message=printable(health.message),
            hardware_id=socket.gethostname(),
            values=[KeyValue(key=key, value=printable(str(value))) for key, value in health.values.items()],
        )
        message = DiagnosticArray(status=[status])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)
