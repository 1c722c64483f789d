"""Carries a request to a running governor on this machine.

The governor listens on a Unix socket inside the library, so whoever may write the library may use it,
and the CLI needs no ROS. A request and its reply are each one line of JSON.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import socketserver
import threading
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

from pydantic import BaseModel, TypeAdapter

from skill_marshal_core.ecm.contract import MAX_ECM_BYTES
from skill_marshal_core.errors import Code, MarshalError, as_marshal_error
from skill_marshal_core.files import too_large

if TYPE_CHECKING:
    from skill_marshal_core.api.messages import Request

_SOCKET = "governor.sock"
_MAX_ADDRESS = 100
_MAX_REQUEST_BYTES = 4 * MAX_ECM_BYTES
_TIMEOUT = 180.0

Reply = TypeVar("Reply", bound=BaseModel)


class Answers(Protocol):
    def answer(self, request: Request) -> BaseModel: ...


@contextlib.contextmanager
def _address(folder: Path) -> Iterator[str]:
    """The socket's address. That has a short limit, so a deep library is reached through a descriptor."""
    path, descriptor = str(folder / _SOCKET), os.open(folder, os.O_RDONLY)
    try:
        yield path if len(os.fsencode(path)) < _MAX_ADDRESS else f"/proc/self/fd/{descriptor}/{_SOCKET}"
    finally:
        os.close(descriptor)


def _read_request(stream: BufferedIOBase) -> Request:
    from skill_marshal_core.api.messages import Request

    line = stream.readline(_MAX_REQUEST_BYTES + 1)
    if len(line) > _MAX_REQUEST_BYTES:
        raise too_large("the request", _MAX_REQUEST_BYTES)
    return TypeAdapter(Request).validate_json(line)


class _Server(socketserver.ThreadingUnixStreamServer):
    request_queue_size = 128


class CommandServer:
    """The governor's end of the socket, with a thread for each request. Its owner must hold the library's lock."""

    def __init__(self, folder: Path, governor: Answers) -> None:
        class Handler(socketserver.StreamRequestHandler):
            timeout = _TIMEOUT

            def handle(self) -> None:
                try:
                    result = governor.answer(_read_request(self.rfile))
                    reply = {"code": 0, "result": result.model_dump(mode="json")}
                except Exception as error:
                    failure = as_marshal_error(error)
                    reply = {"code": int(failure.code), "message": failure.message}
                with contextlib.suppress(ConnectionError):
                    self.wfile.write(json.dumps(reply).encode() + b"\n")

        self._path = folder / _SOCKET
        self._path.unlink(missing_ok=True)
        with _address(folder) as address:
            self._server = _Server(address, Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.1,), name="commands", daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._path.unlink(missing_ok=True)


def ask(folder: Path, request: BaseModel, kind: type[Reply], timeout: float = _TIMEOUT) -> Reply:
    """The running governor's answer. It raises `OSError` if none listens."""
    line = request.model_dump_json().encode() + b"\n"
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        with _address(folder) as address:
            connection.connect(address)
        try:
            # A governor that refuses a request for its size stops reading, and its answer is there all the same.
            with contextlib.suppress(BrokenPipeError):
                connection.sendall(line)
            reply = json.loads(connection.makefile("rb").readline())
        except (OSError, ValueError) as error:
            raise MarshalError(
                Code.INTERNAL, "the governor did not answer; 'skill-marshal history' shows whether it acted"
            ) from error
    if reply["code"]:
        raise MarshalError(Code(reply["code"]), reply["message"])
    return kind.model_validate(reply["result"])
