"""Lets every worker's episodes share the slow policies of the process that started the run."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from skill_marshal_core.errors import as_marshal_error
from skill_marshal_core.policies.planner import Plan, Planner, Query
from skill_marshal_core.sim.episodes import Episodes


class Dispatcher:
    """Hands out one run's jobs, plans for them, and takes their results. Thread-safe.

    Attributes:
        results: One for each job, which is some seeds.
    """

    def __init__(self, planners: Mapping[str, Planner], jobs: Sequence[np.ndarray]) -> None:
        self._planners, self._jobs, self._closed = planners, deque(enumerate(jobs)), threading.Event()
        self.results: list[Future[Episodes]] = [Future() for _ in jobs]

    def take(self) -> tuple[int, np.ndarray] | None:
        """The number and the seeds of the next job, or None if none is left."""
        with contextlib.suppress(IndexError):
            return self._jobs.popleft()
        return None

    def plan(self, skill: str, queries: Sequence[Query]) -> list[Plan]:
        if self._closed.is_set():
            raise CancelledError
        return self._planners[skill].plan(queries)

    def finish(self, job: int, episodes: Episodes) -> None:
        with contextlib.suppress(InvalidStateError):
            self.results[job].set_result(episodes)

    def fail(self, error: BaseException) -> None:
        """Ends the run. `error` is the result of each job that has none, and a worker stops when it next asks."""
        for result in self.results:
            with contextlib.suppress(InvalidStateError):
                result.set_exception(error)
        self._jobs.clear()
        self._closed.set()

    def serve(self, connection: Connection) -> None:
        """Answers a `RemoteDispatcher` until it hangs up."""
        with connection, contextlib.suppress(EOFError, OSError):
            while True:
                method, arguments = connection.recv()
                try:
                    reply = getattr(self, method)(*arguments)
                except Exception as error:
                    reply = as_marshal_error(error)
                connection.send(reply)


class RemoteDispatcher:
    """A `Dispatcher`, as a worker process reaches it. It serves one thread at a time."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __getattr__(self, method: str) -> Any:
        def call(*arguments: Any) -> Any:
            self._connection.send((method, arguments))
            if isinstance(reply := self._connection.recv(), Exception):
                raise reply
            return reply

        return call
