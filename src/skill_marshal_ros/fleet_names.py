"""The ROS names by which a robot reaches the governor's side, which may lie in another namespace."""

from __future__ import annotations

import posixpath
from typing import NamedTuple

from rclpy.exceptions import InvalidNamespaceException
from rclpy.node import Node
from rclpy.validate_namespace import validate_namespace

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.tasks.features import ros_name

REPORTS = "governor/reports"
"""All robots report here. The key of each message is its robot's id, and the value JSON."""
ARRIVALS = "version_server/robots"
"""Each robot in another namespace latches its id here, and gets a file service of its own."""


def replies_to(robot: str) -> str:
    return f"governor/replies/{ros_name(robot)}"


def files_for(robot: str) -> str:
    """Every client of a service receives every reply, so robots that shared one would each get all downloads."""
    return f"version_server/files/{ros_name(robot)}"


def default_id(node: Node) -> str:
    """The id of a robot in the node's namespace that is given none."""
    return str(node.get_namespace().strip("/") or "robot")


def absolute(namespace: str, user: str) -> str:
    """A namespace with its slash. An error says that `user` takes one."""
    found = f"/{namespace.strip('/')}"
    try:
        validate_namespace(found)
    except InvalidNamespaceException:
        raise MarshalError(
            Code.BAD_PARAMETER, f"{user} takes a ROS namespace, such as /cell_1, or / for none; got '{found[1:]}'"
        ) from None
    return found


class Membership(NamedTuple):
    """A robot's id, and the namespace of its governor's side. That is empty if it is the robot's own."""

    robot: str = "robot"
    fleet: str = ""

    @classmethod
    def of(cls, node: Node, robot_id: str, fleet: str) -> Membership:
        fleet = fleet and absolute(fleet, "the parameter fleet")
        return cls(robot_id or default_id(node), "" if fleet == node.get_namespace() else fleet)

    def name(self, relative: str) -> str:
        """A topic or a service of the governor's side, as the robot names it."""
        return posixpath.join(self.fleet, relative)
