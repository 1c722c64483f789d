"""The program that a runtime's interpreter runs, and the messages that both sides send.

It loads a script, and answers calls to the script's functions. It needs only NumPy 1 or 2 and Python 3.8, and imports
nothing of ours. A message is the length of some JSON, that JSON, and then the bytes of each array that it mentions.
"""

from __future__ import annotations

import sys

if __name__ == "__main__":
    del sys.path[0]  # This folder, whose files would hide packages of the same names.

import importlib.util
import json
import socket
import threading
import traceback
from typing import Any, BinaryIO

import numpy as np

_ARRAY = "\0array"
_NUMBERS = "biuf"


def encode(message: Any) -> bytes:
    """The bytes of plain data and arrays of numbers. A tuple arrives as a list, and a NumPy scalar as Python's own.

    Raises:
        TypeError: `message` holds anything else.
    """
    buffers = []

    def mention(value: Any) -> Any:
        if not isinstance(value, (np.ndarray, np.generic)) or value.dtype.kind not in _NUMBERS:
            raise TypeError(f"{value!r:.60} is neither plain data nor an array of numbers")
        if isinstance(value, np.generic):
            return value.item()
        buffers.append(value.tobytes())
        return {_ARRAY: [value.dtype.str, value.shape]}

    text = json.dumps(message, default=mention).encode()
    return b"".join([len(text).to_bytes(8, "little"), text, *buffers])


def receive(stream: BinaryIO) -> Any:
    """The next message.

    Raises:
        EOFError: The other side has gone.
    """

    def read(size: int) -> bytes:
        content = stream.read(size)
        if len(content) < size:
            raise EOFError
        return content

    def fill(entry: dict[str, Any]) -> Any:
        if _ARRAY not in entry:
            return entry
        dtype, shape = np.dtype(entry[_ARRAY][0]), entry[_ARRAY][1]
        return np.frombuffer(read(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape).copy()

    return json.loads(read(int.from_bytes(read(8), "little")), object_hook=fill)


def _main(path: str, *descriptors: str) -> None:
    del sys.argv[1:]  # Some libraries parse these as their own.
    connections = [socket.socket(fileno=int(descriptor)) for descriptor in descriptors]
    for connection in connections:
        connection.set_inheritable(False)
    spec = importlib.util.spec_from_file_location("skill_marshal_script", path)
    assert spec and spec.loader
    script = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    for connection in connections[1:]:
        threading.Thread(target=_serve, args=(script, connection), daemon=True).start()
    _serve(script, connections[0])


def _serve(script: Any, connection: socket.socket) -> None:
    stream = connection.makefile("rb")
    while stream.peek(1):
        function, arguments = receive(stream)
        try:
            reply = encode({"result": getattr(script, function)(**arguments)})
        except Exception as error:
            traceback.print_exc()
            reply = encode({"kind": type(error).__name__, "cause": str(error)})
        connection.sendall(reply)


if __name__ == "__main__":
    _main(*sys.argv[1:])
