"""Plans by asking a policy server."""

from __future__ import annotations

import contextlib
import hashlib
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np

from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.ecm.server import Server
from skill_marshal_core.errors import MarshalError
from skill_marshal_core.policies.planner import Plan, Planner, Query
from skill_marshal_core.policies.server import pins
from skill_marshal_core.policies.server.settings import read_limits
from skill_marshal_core.policies.server.wire import unpack_numbers
from skill_marshal_core.schema import digest_of

if TYPE_CHECKING:
    from skill_marshal_core.policies.server.connection import Connection


class ServerPlanner(Planner):
    """Keeps up to `batch` connections, each with one query in flight.

    A query that fails is never sent again, since a server that has come back may have other weights.
    """

    shared = Server.shared

    def __init__(self, ecm: Ecm) -> None:
        assert isinstance(ecm.external, Server)
        self._ecm, self._server, self._limits = ecm, ecm.external, read_limits()
        self.batch, self.pinned = self._limits.connections, self._server.pinned
        self._threads = ThreadPoolExecutor(self.batch, "policy server")
        self._idle: deque[Connection] = deque()
        weakref.finalize(self, _close_all, self._idle)

    def plan(self, queries: Sequence[Query]) -> list[Plan]:
        return list(self._threads.map(self._plan, queries))

    def verify(self) -> None:
        """Connects anew, and compares the metadata and, if it is pinned, the answers with those of the import."""
        _close_all(self._idle)
        with self._connection() as connection:
            if self.pinned:
                server = self._server
                answers = [self._ask(connection, query)[: server.chunk] for query in pins.fixed_queries(self._ecm)]
                recorded = np.reshape(server.answers, np.shape(answers))
                if (moved := pins.distance(recorded, np.array(answers))) > server.tolerance:
                    how = f"differ by {moved:.2g} of their size, where {server.tolerance:.2g} is allowed"
                    how = how if np.isfinite(answers).all() else "now hold NaN"
                    raise _changed(connection, f"its answers to fixed observations {how}")

    def software(self) -> dict[str, str]:
        server = self._server
        pin = f"pinned {digest_of([server.metadata, server.answers])[:16]}" if self.pinned else "unpinned"
        return {f"policy server {server.address} of {self._ecm.id[:12]}": pin}

    def _plan(self, query: Query) -> Plan:
        with self._connection() as connection:
            return Plan(self._ask(connection, query))

    @contextlib.contextmanager
    def _connection(self) -> Iterator[Connection]:
        """An idle connection or a new one. After an error it is closed, so that no late reply is taken for the next."""
        from skill_marshal_core.policies.server.connection import Connection

        try:
            connection, is_new = self._idle.pop(), False
        except IndexError:
            connection, is_new = Connection(self._server.address, self._limits.timeout), True
        try:
            if is_new and (cause := pins.changed_entry(self._server.metadata, pins.entries(connection.metadata))):
                raise _changed(connection, cause)
            yield connection
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)

    def _ask(self, connection: Connection, query: Query) -> np.ndarray:
        reply, server = connection.ask(self._observation(query, connection.metadata.get("accepts"))), self._server
        if "actions" not in reply:
            raise connection.fault(f"sent no 'actions', only {', '.join(map(str, reply)) or 'an empty map'}")
        try:
            actions = unpack_numbers(reply["actions"])
        except ValueError as error:
            raise connection.fault(f"sent 'actions' that are no array of numbers: {error}") from None
        chunk = np.atleast_2d(actions)
        if chunk.shape[1:] != (server.action_size,) or len(chunk) < server.chunk:
            needed = f"at least {server.chunk} action(s) of {server.action_size} values"
            raise connection.fault(f"sent 'actions' of shape {actions.shape}, and the skill needs {needed}")
        return chunk.astype(float)

    def _observation(self, query: Query, offered: object) -> dict[str, object]:
        server, observation = self._server, dict[str, object]()
        for key, frames in query.inputs(self._ecm).items():
            observation[key] = frames if server.history > 1 else frames[0]
        if server.prompt is not None:
            observation["prompt"] = server.prompt
        # Hashes, since a probe's own seeds are a secret.
        optional = {"seed": int(_hash(query.seed, query.step), 16) % 2**31, "episode_id": _hash(query.seed)}
        wanted = offered if isinstance(offered, list) else []
        return {key: value for key, value in optional.items() if key in wanted} | observation


def _hash(*numbers: int) -> str:
    return hashlib.sha256(str(numbers).encode()).hexdigest()[:16]


def _changed(connection: Connection, cause: str) -> MarshalError:
    return connection.fault(f"has changed since its skill was imported: {cause}; give each version a port of its own")


def _close_all(connections: deque[Connection]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            connections.pop().close()
