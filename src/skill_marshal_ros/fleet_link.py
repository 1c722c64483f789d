"""The robot's end of its check-ins with the governor."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from skill_marshal import msg

from skill_marshal_core.fleet.check_in import SILENT_SECONDS, Permit, Reply, Report, RobotState, TurnRequest
from skill_marshal_core.library.records import new_id
from skill_marshal_core.robot.outbox import Outbox
from skill_marshal_ros import qos
from skill_marshal_ros.fleet_names import REPORTS, Membership, replies_to
from skill_marshal_ros.runtime import LOG, every

_REPORT_SECONDS = 1.0
_PERMIT_SECONDS = 2.0
"""How long an episode waits for the governor to give it a turn, and how long that is good for."""


class FleetLink:
    """Reports the robot's state and its episodes, and asks for its turns in a trial.

    Attributes:
        answered: Is called after each of the governor's replies.
        shares_id: Whether the governor has said that another robot has this one's id.
    """

    def __init__(self, node: Node, member: Membership, outbox: Outbox, on_rollback: Callable[[int, int], None]) -> None:
        """`on_rollback` gets each reply's `rolled_back` and `pinned`."""
        self.answered: Callable[[], None] = lambda: None
        self.shares_id, self._on_rollback = False, on_rollback
        self._member, self._outbox, self._session = member, outbox, new_id()
        self._news: dict[str, Any] = {"state": RobotState(generation=0)}
        self._number, self._refusal = 0, ""
        self._sent = self._heard = self._woke = self._asked = float("-inf")
        self._request: TurnRequest | None = None
        self._request_number = 0
        self._reply: Reply | None = None
        self._reports = node.create_publisher(msg.KeyValue, member.name(REPORTS), qos.CONTROL)
        node.create_subscription(msg.KeyValue, member.name(replies_to(member.robot)), self._on_reply, qos.REPLIES)
        every(node, _REPORT_SECONDS, self.report)

    @property
    def in_touch(self) -> bool:
        return time.monotonic() - self._heard < SILENT_SECONDS

    def is_catching_up(self) -> bool:
        """Whether this process has just been stopped for a while, and the governor may be about to tell of news."""
        now = time.monotonic()
        if now - self._sent > 2 * _REPORT_SECONDS and self._heard > self._sent - SILENT_SECONDS:
            self._woke, self._sent = now, now
        return now - self._woke < SILENT_SECONDS

    def tell(self, **news: Any) -> None:
        """Sets the fields of `Report` that describe the robot, and reports them if they have changed."""
        if news != self._news:
            self._news = news
            self.report()

    def report(self) -> None:
        self.is_catching_up()
        self._number, self._sent, episode = self._number + 1, time.monotonic(), self._outbox.oldest()
        # A turn is asked for only once the governor knows how all earlier episodes ended.
        is_due = self._reply is None and episode is None and self._sent - self._asked < _PERMIT_SECONDS
        report = Report(
            robot=self._member.robot,
            session=self._session,
            number=self._number,
            episode=episode if self.in_touch else None,
            request=self._request if is_due else None,
            **self._news,
        )
        if report.request:
            self._request_number = self._request_number or self._number
        self._reports.publish(msg.KeyValue(key=report.robot, value=report.model_dump_json()))

    def ask(self, request: TurnRequest) -> tuple[bool, Permit | None]:
        """Asks for a turn. Call it again until it says that the wait is over, which it does with the permit, if any."""
        waited = time.monotonic() - self._asked
        if request != self._request or waited > (1 if self._reply else 2) * _PERMIT_SECONDS:
            self._request, self._request_number, self._reply, self._asked = request, 0, None, time.monotonic()
            if self._outbox.oldest() is None:
                self.report()
        elif self._reply or waited > _PERMIT_SECONDS:
            self._request = None
            return True, self._reply.permit if self._reply else None
        return False, None

    def _on_reply(self, message: Any) -> None:
        try:
            reply = Reply.model_validate_json(message.value)
        except ValueError:
            return
        if reply.session != self._session:
            return
        if reply.shares_id and not self.shares_id:
            LOG.error("another robot has the id '%s'; each needs its own namespace and id", self._member.robot)
        if reply.refusal and reply.refusal != self._refusal:
            LOG.warning("the governor did not record an episode: %s", reply.refusal)
        was_in_touch, self._heard, self._refusal = self.in_touch, time.monotonic(), reply.refusal
        self.shares_id = reply.shares_id
        self._on_rollback(reply.rolled_back, reply.pinned)
        if reply.number == self._number and self._sent > self._woke:
            self._woke = float("-inf")
        if self._request and 0 < self._request_number <= reply.number:
            self._reply = self._reply or reply
        if (self._outbox.settle(reply.settled) or not was_in_touch) and (self._request or self._outbox.oldest()):
            self.report()
        self.answered()
