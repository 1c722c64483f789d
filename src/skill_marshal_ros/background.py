"""Runs a node's slow work on other threads, so that its executor stays free for a rollback."""

from __future__ import annotations

import functools
import queue
import threading
from collections.abc import Callable, Collection
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.task import Future

from skill_marshal_ros import qos
from skill_marshal_ros.runtime import reply_to


class Lane:
    """Threads that take work in the order that it comes. They do not hold up the process's exit."""

    def __init__(self, node: Node, threads: int = 1) -> None:
        self._node = node
        self._work: queue.SimpleQueue[tuple[Callable[[], Any], Future]] = queue.SimpleQueue()
        for _ in range(threads):
            threading.Thread(target=self._serve, daemon=True).start()

    def run(self, work: Callable[[], Any]) -> Future:
        """A future of the result of `work`, for a callback to await."""
        future = Future(executor=self._node.executor)
        # The executor looks at an awaited future only when something wakes it, which a callback does.
        future.add_done_callback(lambda _: None)
        self._work.put((work, future))
        return future

    def _serve(self) -> None:
        while True:
            self._finish(*self._work.get())

    def _finish(self, work: Callable[[], Any], future: Future) -> None:
        try:
            result = work()
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(result)


def serve_in(
    lane: Lane | Callable[[Any], Lane],
    node: Node,
    kind: Any,
    name: str,
    handle: Callable[[Any, Any], None],
    options: Collection[str] = (),
) -> None:
    """As `runtime.serve`, with `handle` run in `lane`, or in the one that it picks for a request.

    `options` are the keys that a request may carry.
    """

    async def callback(request: Any, response: Any) -> Any:
        chosen = lane if isinstance(lane, Lane) else lane(request)
        return await chosen.run(functools.partial(reply_to, request, response, handle, options))

    node.create_service(kind, name, callback, qos_profile=qos.REQUESTS, callback_group=ReentrantCallbackGroup())
