"""One connection to a policy server. Every wait on it has a time-out, and every reply a limit."""

from __future__ import annotations

import contextlib
import logging
import socket
import threading
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.policies.server.settings import refuse_unlisted
from skill_marshal_core.policies.server.wire import pack_array
from skill_marshal_core.text import printable

try:
    import msgpack
    from websockets.exceptions import WebSocketException
    from websockets.sync.client import connect
except ImportError as missing:
    _CAUSE = f'a policy server needs msgpack and websockets ({missing}); run pip install ".[server]" in a clone'
    raise MarshalError(Code.UNAVAILABLE, _CAUSE) from None

MAX_REPLY_BYTES = 16 << 20
_CLOSE_SECONDS = 0.2

_LIBRARY_LOG = logging.Logger("websockets", logging.CRITICAL)
"""The library's own log, which would repeat each error that is raised here, with a traceback."""


class Connection:
    """Sends an observation and waits for its reply. It serves one thread at a time.

    Attributes:
        metadata: What the server sent first.
    """

    def __init__(self, address: str, timeout: float) -> None:
        """Connects, if this machine lists `address`.

        Raises:
            MarshalError: It does not, or no policy server answers there within `timeout` seconds.
        """
        refuse_unlisted(address)
        self._address, self._timeout, place = address, timeout, urlsplit(address)
        with contextlib.ExitStack() as opened:
            try:
                # The library follows no redirect and uses no proxy when it is given the socket.
                given = opened.enter_context(socket.create_connection((place.hostname, place.port), timeout))
                given.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                given.settimeout(None)
                # A server that is busy with a plan answers no ping.
                options = {"proxy": None, "compression": None, "ping_interval": None, "max_size": MAX_REPLY_BYTES}
                limits = {"open_timeout": timeout, "close_timeout": _CLOSE_SECONDS, "max_queue": 1}
                link = connect(address, sock=given, logger=_LIBRARY_LOG, **options, **limits)
                self._link = opened.enter_context(link)
            except (OSError, ValueError, WebSocketException) as error:
                cause = printable(f"cannot connect to the policy server {address}: {error!s:.200}")
                raise MarshalError(Code.UNAVAILABLE, cause) from None
            self.metadata = self._exchange(None)
            self._opened = opened.pop_all()

    def ask(self, observation: Mapping[str, object]) -> dict[Any, Any]:
        """The reply, with its arrays still packed. After a `MarshalError` the connection is of no more use."""
        return self._exchange(msgpack.packb(observation, default=pack_array))

    def fault(self, cause: str) -> MarshalError:
        """The error for something that the server did."""
        return MarshalError(Code.PROBE_FAILED, printable(f"the policy server {self._address} {cause:.400}"))

    def close(self) -> None:
        self._opened.close()

    def _exchange(self, message: bytes | None) -> dict[Any, Any]:
        with self._in_time():
            if message is not None:
                self._link.send(message)
            reply = self._link.recv()
        if isinstance(reply, str):
            last_line = reply.strip().rpartition("\n")[2]
            raise self.fault(f"reports an error: {last_line}")
        try:
            value = msgpack.unpackb(reply, strict_map_key=False)
        except (ValueError, TypeError, msgpack.UnpackException) as error:
            raise self.fault(f"sent something that is not msgpack ({error!r})") from None
        if not isinstance(value, dict):
            raise self.fault(f"sent a {type(value).__name__}, where openpi's protocol has a map")
        return value

    @contextlib.contextmanager
    def _in_time(self) -> Iterator[None]:
        """Cuts the connection at the time-out. That also ends a send to a server that has stopped reading."""
        late = threading.Event()

        def cut() -> None:
            late.set()
            with contextlib.suppress(OSError):
                self._link.socket.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(self._timeout, cut)
        timer.daemon = True
        timer.start()
        try:
            yield
        except (OSError, WebSocketException) as error:
            stalled = f"gave no answer within {self._timeout:g} s, which SKILL_MARSHAL_POLICY_TIMEOUT sets"
            raise self.fault(stalled if late.is_set() else f"broke off the connection: {error}") from None
        finally:
            timer.cancel()
