"""Gets every finished episode to the governor, in order, however long the governor is away."""

from __future__ import annotations

import time
from typing import Any

from rclpy.node import Node
from skill_marshal import msg, srv

from skill_marshal_core.errors import Code
from skill_marshal_core.library.records import EpisodeRecord
from skill_marshal_core.robot.outbox import Outbox
from skill_marshal_ros import qos
from skill_marshal_ros.messages import episode_message
from skill_marshal_ros.runtime import LOG, every

_RESEND_SECONDS = 3.0


class EpisodeReporter:
    """Publishes each finished episode, and sends it to the governor from an outbox on disk.

    An episode leaves the outbox once the governor has recorded it, or has refused it for good.
    """

    def __init__(self, node: Node, outbox: Outbox) -> None:
        self._outbox = outbox
        self._publisher = node.create_publisher(msg.Episode, "~/episodes", qos.HISTORY)
        self._client = node.create_client(srv.RecordEpisode, "governor/record_episode")
        self._call: Any = None
        self._sent = 0.0
        every(node, 0.5, self._send)

    def report(self, episode: EpisodeRecord) -> None:
        self._publisher.publish(episode_message(episode))
        self._outbox.add(episode)
        self._send()

    def _send(self) -> None:
        if self._call is not None:
            if time.monotonic() - self._sent < _RESEND_SECONDS:
                return
            self._client.remove_pending_request(self._call)
            self._call = None
        if self._client.service_is_ready() and (episode := self._outbox.oldest()) is not None:
            self._call = self._client.call_async(srv.RecordEpisode.Request(episode=episode_message(episode)))
            self._sent = time.monotonic()
            self._call.add_done_callback(self._on_reply)

    def _on_reply(self, call: Any) -> None:
        if call is not self._call:
            return
        reply = call.result()
        if reply.code:
            LOG.warning("the governor did not record an episode: %s", reply.message)
        if reply.code < Code.PROBE_FAILED:
            self._outbox.remove_oldest()
            self._call = None
            self._send()
