"""A child process that runs one of our scripts with a runtime's interpreter."""

from __future__ import annotations

import contextlib
import fcntl
import os
import queue
import signal
import socket
import subprocess
import threading
import weakref
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.runtimes import child
from skill_marshal_core.runtimes.setting import interpreter
from skill_marshal_core.text import printable

_LAST_LINES = 3
_LONGEST_LINE = 1000


class ScriptError(MarshalError):
    """A script raised an exception of the class named `kind`, whose text is `cause`. Its process lives on."""

    def __init__(self, message: str, kind: str, cause: str) -> None:
        super().__init__(Code.PROBE_FAILED, message)
        self.kind, self.cause = kind, cause

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self.kind, self.cause)


class RuntimeProcess:
    """Calls the functions of a script that runs in another interpreter. Thread-safe.

    The script is a file that imports nothing of ours, and keeps what it needs between calls in its globals. It may
    print freely. It and its own children end with `close`, with this object, or with this process, even by `kill -9`.
    """

    def __init__(self, name: str, script: Path, environment: Mapping[str, str] | None = None, lanes: int = 1) -> None:
        """Starts `script` in the runtime `name`, with more variables in its `environment`. It does not wait for it.

        Args:
            lanes: How many calls may run at once, each on a thread. With one, all run on the script's main thread.

        Raises:
            MarshalError: This machine has no such runtime.
        """
        python = interpreter(name)
        self._title = f"the runtime '{name}' ({python})"
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(("PYTHON", "VIRTUAL_ENV"))}
        path = os.pathsep.join([str(python.parent), *os.get_exec_path()])
        ours, theirs = zip(*(socket.socketpair() for _ in range(lanes)), strict=True)
        descriptors = [each.fileno() for each in theirs]
        ends = os.pipe()
        watched, lifeline = os.fdopen(ends[0], "rb"), os.fdopen(ends[1], "wb")
        with contextlib.ExitStack() as handed_over:
            for end in (*theirs, watched):
                handed_over.enter_context(end)
            try:
                self._process = subprocess.Popen(
                    [python, "-u", child.__file__, script, *map(str, descriptors)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    env={**inherited, "PATH": path, **(environment or {})},
                    pass_fds=(*descriptors, watched.fileno()),
                    start_new_session=True,
                )
            except OSError as error:
                for end in (*ours, lifeline):
                    end.close()
                raise MarshalError(
                    Code.BAD_CONFIG, printable(f"cannot start {self._title}: {error.strerror}")
                ) from None
            # When the lifeline closes the kernel sends the group SIGIO, which ends it even inside a library's own loop.
            fcntl.fcntl(watched, fcntl.F_SETOWN, -self._process.pid)
            fcntl.fcntl(watched, fcntl.F_SETFL, os.O_ASYNC)
        self._idle: queue.LifoQueue[socket.socket] = queue.LifoQueue()
        for connection in reversed(ours):
            self._idle.put(connection)
        self._printed: deque[bytes] = deque(maxlen=_LAST_LINES)
        self._listener = threading.Thread(target=_listen, args=(self._process.stdout, self._printed), daemon=True)
        self._listener.start()
        self._end = weakref.finalize(self, _end, self._process, [*ours, lifeline])

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        """False once it has died, stalled or been closed. Only a new one can then take calls."""
        return self._end.alive and self._process.poll() is None

    def call(self, function: str, seconds: float, /, **arguments: Any) -> Any:
        """The result of one of the script's functions. Arguments and result are plain data and arrays of numbers.

        Args:
            seconds: How long the script may stay silent. The first call also waits for its imports.

        Raises:
            ScriptError: The function raised an exception.
            MarshalError: The process died, or stalled and was ended.
        """
        request, connection = child.encode([function, arguments]), self._idle.get()
        try:
            connection.settimeout(seconds)
            connection.sendall(request)
            with connection.makefile("rb") as replies:
                reply = child.receive(replies)
        except TimeoutError:
            raise self._failure(f"gave no answer to '{function}' in {seconds:g} s") from None
        except (OSError, EOFError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
            raise self._failure(f"ended{_how(self._process.returncode)}") from None
        except BaseException:  # After Ctrl-C the next call would be given this one's answer.
            self.close()
            raise
        finally:
            self._idle.put(connection)
        if "result" in reply:
            return reply["result"]
        kind, cause = reply["kind"], printable(reply["cause"][:_LONGEST_LINE])
        raise ScriptError(printable(f"{self._title} raised {kind}: {cause}"), kind, cause)

    def close(self) -> None:
        """Ends the process at once. A call that waits for it fails."""
        self._end()

    def _failure(self, what: str) -> MarshalError:
        self.close()
        self._listener.join(1)
        words = " | ".join(line.decode(errors="replace") for line in list(self._printed))
        last = f"; it last printed: {words}" if words else ""
        return MarshalError(Code.PROBE_FAILED, printable(f"{self._title} {what}{last}"))


def _how(status: int | None) -> str:
    if status is None:
        return ""
    return f" with status {status}" if status >= 0 else f" on signal {-status} ({signal.strsignal(-status)})"


def _listen(output: IO[bytes], printed: deque[bytes]) -> None:
    with output:
        while line := output.readline(_LONGEST_LINE):
            if line.strip():
                printed.append(line.strip())


def _end(process: subprocess.Popen[bytes], ends: list[Any]) -> None:
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    for end in ends:
        end.close()
