"""Carries a command to the library's writer: a running governor, or this process when there is none.

The governor listens on a Unix socket inside the library, so whoever may write the library may use it,
and the CLI needs no ROS. A request and its reply are each one line of JSON.
"""

from __future__ import annotations

import json
import os
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pydantic

from skill_marshal_core.errors import Code, MarshalError, as_marshal_error
from skill_marshal_core.governance.authority import Authority
from skill_marshal_core.governance.commands import Adopt, Command
from skill_marshal_core.governance.settings import Settings
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import Decision

_SOCKET = "governor.sock"
_MAX_ADDRESS = 100
_TIMEOUT = 60.0
_PATIENCE = 10.0
"""Seconds to wait for a lock's holder to start listening, or to let go."""


@contextmanager
def _address(folder: Path) -> Iterator[str]:
    """A socket's path has a short limit, so a deep library is reached through a descriptor."""
    path, descriptor = str(folder / _SOCKET), os.open(folder, os.O_RDONLY)
    try:
        yield path if len(os.fsencode(path)) < _MAX_ADDRESS else f"/proc/self/fd/{descriptor}/{_SOCKET}"
    finally:
        os.close(descriptor)


class CommandServer:
    """The governor's end. Its owner must hold the library's lock."""

    def __init__(self, folder: Path, execute: Callable[[Command], Decision]) -> None:
        class Handler(socketserver.StreamRequestHandler):
            timeout = _TIMEOUT

            def handle(self) -> None:
                try:
                    command: Command = pydantic.TypeAdapter(Command).validate_json(self.rfile.readline())
                    reply = {"code": 0, "decision": execute(command).model_dump(mode="json")}
                except Exception as error:
                    failure = as_marshal_error(error)
                    reply = {"code": int(failure.code), "message": failure.message}
                self.wfile.write(json.dumps(reply).encode() + b"\n")

        self._path = folder / _SOCKET
        self._path.unlink(missing_ok=True)
        with _address(folder) as address:
            self._server = socketserver.ThreadingUnixStreamServer(address, Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.1,), name="commands", daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._path.unlink(missing_ok=True)


def submit(folder: Path, command: Command) -> Decision:
    """Has `command` carried out on the library in `folder`."""
    if not isinstance(command, Adopt):
        with Library(folder) as library:
            library.active()
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            with Library(folder, writable=True) as library:
                return Authority(library, Settings()).execute(command)
        except MarshalError as error:
            if error.code != Code.LIBRARY_LOCKED or time.monotonic() > deadline:
                raise
        try:
            return _ask_governor(folder, command)
        except (FileNotFoundError, ConnectionRefusedError):
            time.sleep(0.1)


def _ask_governor(folder: Path, command: Command) -> Decision:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_TIMEOUT)
        with _address(folder) as address:
            connection.connect(address)
        try:
            connection.sendall(command.model_dump_json().encode() + b"\n")
            reply = json.loads(connection.makefile("rb").readline())
        except (OSError, ValueError) as error:
            raise MarshalError(
                Code.INTERNAL, "the governor did not answer; 'skill-marshal history' shows whether it acted"
            ) from error
    if reply["code"]:
        raise MarshalError(Code(reply["code"]), reply["message"])
    return Decision.model_validate(reply["decision"])
