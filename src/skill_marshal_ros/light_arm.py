"""A robot with no physics, for the fleet's benchmark and tests."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from rclpy.node import Node
from skill_marshal import msg, srv

from skill_marshal_ros import qos
from skill_marshal_ros.runtime import every

Judge = Callable[[list[Any]], Mapping[str, object]]
"""Given an episode's actions so far, the `goal` or the `fault` of its next observation."""


class LightArm:
    """Answers each command at once with the next observation, whose `features` are all zeros of these sizes.

    Attributes:
        actions: Those of the latest episode.
    """

    def __init__(self, node: Node, features: Mapping[str, int], judge: Judge) -> None:
        self.judge, self.actions = judge, list[Any]()
        self._fields = {
            "names": list(features),
            "sizes": list(features.values()),
            "values": [0.0] * sum(features.values()),
        }
        self._latest: Any = None
        self._observations = node.create_publisher(msg.Observation, "observation", qos.CONTROL)
        node.create_service(srv.ResetRobot, "reset", self._reset)
        node.create_subscription(msg.Command, "command", self._obey, qos.CONTROL)
        every(node, 1.0, self._repeat)

    def _reset(self, request: Any, reply: Any) -> Any:
        self.actions, reply.details_json = [], '{"lockstep": true}'
        self._observe(request.episode)
        return reply

    def _obey(self, command: Any) -> None:
        if self._latest and command.episode == self._latest.episode:
            if command.hold:
                self._latest = None
            elif command.step == self._latest.step:
                self.actions.append(command.action)
                self._observe(command.episode)

    def _observe(self, episode: int) -> None:
        self._latest = msg.Observation(
            episode=episode, step=len(self.actions), **self._fields, **self.judge(self.actions)
        )
        self._repeat()

    def _repeat(self) -> None:
        if self._latest:
            self._observations.publish(self._latest)
