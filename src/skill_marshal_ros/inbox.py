"""Subscriptions that are read when their messages are needed, so that a fast driver costs little."""

from __future__ import annotations

import operator
import struct
import time
from collections.abc import Callable, Sequence
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.serialization import deserialize_message


class _NeverReady(ReentrantCallbackGroup):
    """Keeps a subscription out of the executor, whose waking costs far more than a message does."""

    def can_execute(self, entity: Any) -> bool:
        return False


def _same_subjects(raw: bytes, names: Sequence[str]) -> Callable[[bytes], bool]:
    """A test of whether another serialised message has the length of `raw`, and the same `names` in the same places."""
    places, end = [], 0
    for name in names:
        text = struct.pack("<I", len(name.encode()) + 1) + name.encode()
        if (start := raw.find(text, end)) < 0:
            return lambda _: False
        places.append(slice(start, end := start + len(text)))
    pick = operator.itemgetter(*places)
    own = pick(raw)
    return lambda other: len(other) == len(raw) and pick(other) == own


def _arrival(info: dict[str, int]) -> float:
    """When a message came, on the steady clock. Some middleware does not say, and it is then now."""
    waited = max(0, time.time_ns() - info["received_timestamp"]) if info["received_timestamp"] else 0
    return time.monotonic() - waited / 1e9


class Inbox:
    """A subscription whose messages wait in DDS until `take`. Those that a newer one outdates are never decoded.

    Args:
        subjects: Gives the names that a message has news of, in their order in it. An older message with the same
            names is outdated. With no names, it outdates nothing.
    """

    def __init__(
        self, node: Node, kind: Any, topic: str, profile: QoSProfile, subjects: Callable[[Any], Sequence[str]]
    ) -> None:
        self._kind, self._depth, self._subjects, self._group = kind, profile.depth, subjects, _NeverReady()
        self._subscription = node.create_subscription(kind, topic, lambda _: None, profile, callback_group=self._group)

    def take(self) -> list[tuple[Any, float]]:
        """The news since the last call, oldest first, each with the time of its arrival on the steady clock."""
        news: list[tuple[Any, float]] = []
        outdating: list[Callable[[bytes], bool]] = []
        for raw, info in reversed(self._drain()):
            if not any(outdates(raw) for outdates in outdating):
                message = deserialize_message(raw, self._kind)
                if names := self._subjects(message):
                    outdating.append(_same_subjects(raw, names))
                news.append((message, _arrival(info)))
        return news[::-1]

    def take_newest(self) -> tuple[Any, float, int] | None:
        """The newest message since the last call, the time of its arrival, and how many came. None if none did."""
        if not (waiting := self._drain()):
            return None
        raw, info = waiting[-1]
        return deserialize_message(raw, self._kind), _arrival(info), len(waiting)

    def _drain(self) -> list[tuple[bytes, dict[str, int]]]:
        waiting: list[tuple[bytes, dict[str, int]]] = []
        with self._subscription.handle:
            while len(waiting) < self._depth and (taken := self._subscription.handle.take_message(self._kind, True)):
                waiting.append(taken)
        return waiting
