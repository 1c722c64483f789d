"""Gets every finished episode to the governor, in order, however long the governor is away."""

from __future__ import annotations

import functools
import time
from typing import Any

from rclpy.node import Node
from skill_marshal import msg, srv

from skill_marshal_core.errors import Code
from skill_marshal_core.library.records import EpisodeRecord
from skill_marshal_core.robot.outbox import Outbox
from skill_marshal_ros import qos
from skill_marshal_ros.fleet_link import FleetLink
from skill_marshal_ros.fleet_names import Membership
from skill_marshal_ros.messages import episode_message
from skill_marshal_ros.runtime import LOG, every

_RESEND_SECONDS = 3.0


class EpisodeReporter:
    """Publishes each finished episode, and sends it to the governor from an outbox on disk.

    An episode leaves the outbox once the governor has recorded it, or has refused it for good. While `link` is in
    touch, that carries it. Otherwise it goes to the service, which a governor of any release has.
    """

    def __init__(
        self, node: Node, outbox: Outbox, member: Membership | None = None, link: FleetLink | None = None
    ) -> None:
        self._outbox, self._member, self._link = outbox, member or Membership(), link
        self._publisher = node.create_publisher(msg.Episode, "~/episodes", qos.HISTORY)
        self._client = node.create_client(srv.RecordEpisode, self._member.name("governor/record_episode"))
        self._call: Any = None
        self._sent = 0.0
        every(node, 1.0, self._send)

    def report(self, episode: EpisodeRecord) -> None:
        episode = episode.model_copy(update={"robot": self._member.robot})
        self._publisher.publish(episode_message(episode))
        self._outbox.add(episode)
        if self._link and self._link.in_touch:
            self._link.report()
        self._send()

    def _send(self) -> None:
        if self._link and self._link.in_touch:
            return
        if self._call is not None:
            if time.monotonic() - self._sent < _RESEND_SECONDS:
                return
            self._client.remove_pending_request(self._call)
            self._call = None
        if self._client.service_is_ready() and (episode := self._outbox.oldest()) is not None:
            episode = episode.model_copy(update={"robot": episode.robot or self._member.robot})
            self._call = self._client.call_async(srv.RecordEpisode.Request(episode=episode_message(episode)))
            self._sent = time.monotonic()
            self._call.add_done_callback(functools.partial(self._on_reply, episode.id))

    def _on_reply(self, episode_id: str, call: Any) -> None:
        if call is not self._call:
            return
        reply = call.result()
        if reply.code:
            LOG.warning("the governor did not record an episode: %s", reply.message)
        if reply.code < Code.PROBE_FAILED:
            self._outbox.settle(episode_id)
            self._call = None
            self._send()
