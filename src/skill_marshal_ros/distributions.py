"""Finds nodes of another ROS distribution, with which it is unsafe to share a DDS domain.

Humble and Jazzy encode ROS's own discovery messages differently, and a Humble node that reads Jazzy's can crash or use
up its machine's memory.
"""

from __future__ import annotations

import os
from typing import Any

from rclpy.node import Node

from skill_marshal_ros.messages import detail
from skill_marshal_ros.runtime import LOG, every

_LOOK_SECONDS = 5.0


def own_distribution() -> str:
    """The name of the ROS that this process runs on. Only the wheels, which are Jazzy, do not set it."""
    return os.environ.get("ROS_DISTRO") or "jazzy"


class DistributionCheck:
    """Warns when the scheduler names another distribution, or any node on the domain is as old as Humble.

    Attributes:
        complaint: What is wrong now, or the empty text.
    """

    def __init__(self, node: Node) -> None:
        self.complaint = ""
        self._node, self._robots = node, own_distribution()
        every(node, _LOOK_SECONDS, self._look)

    def hear_robot(self, status: Any) -> None:
        """Takes a `SchedulerStatus`, or None once the scheduler is gone."""
        named = str((status and detail(status, "ros_distro")) or own_distribution())
        if named != self._robots:
            self._robots = named
            self._look()

    def _look(self) -> None:
        if self._robots != own_distribution():
            found = f"the robot runs ROS 2 {self._robots:.20}"
        else:
            found = "a node on this DDS domain runs ROS 2 Humble or older" if self._sees_humble() else ""
        complaint = found and (
            f"{found}, and the governor {own_distribution()}; that is unsafe, since mixed distributions can crash each "
            "other's nodes, so use one on all machines of the domain"
        )
        if complaint and complaint != self.complaint:
            LOG.warning("%s", complaint)
        self.complaint = complaint

    def _sees_humble(self) -> bool:
        """Nodes publish their log on `/rosout`, and from Iron on each publisher announces a hash of its type."""
        hashes = [getattr(each, "topic_type_hash", None) for each in self._node.get_publishers_info_by_topic("/rosout")]
        return any(each is not None and each.version < 1 for each in hashes)
