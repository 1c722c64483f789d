"""Reads and tries untrusted ECM files in a child process, under limits of time and memory.

Run as a module, this is that process. A request is a line of JSON and then the file; a reply is a line of JSON.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import resource
import signal
import subprocess
import sys
import threading

from skill_marshal_core.ecm.format import MAX_ECM_BYTES, parse_ecm
from skill_marshal_core.ecm.summary import Summary, summarise
from skill_marshal_core.errors import Code, MarshalError, as_marshal_error
from skill_marshal_core.files import too_large
from skill_marshal_core.schema import digest

MAX_SECONDS = 25
BYTES_PER_EXTRA_SECOND = 8_000_000
MAX_MEMORY_BYTES = 4 << 30
_MOST_KNOWN = 256


def seconds_to_read(size: int) -> int:
    """The time limit for reading and trying an ECM of `size` bytes."""
    return MAX_SECONDS + size // BYTES_PER_EXTRA_SECOND


def start_module(name: str, stdin: int, stdout: int | None = None) -> subprocess.Popen[bytes]:
    """Runs one of our modules in a child process, with this one's import path and a single thread for arithmetic."""
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "OPENBLAS_NUM_THREADS": "1",
    }
    # In a session of its own, it is spared the terminal's Ctrl-C. It runs in / so as to import no stray file.
    return subprocess.Popen(
        [sys.executable, "-m", name], stdin=stdin, stdout=stdout, env=environment, cwd="/", start_new_session=True
    )


class _Reader:
    """The child process. It starts when first needed, serves one file at a time, and ends with its parent."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def read(self, content: bytes, source: str) -> Summary:
        seconds = seconds_to_read(len(content))
        request = {"source": source, "size": len(content), "seconds": seconds}
        with self._lock:
            try:
                line = self._ask(json.dumps(request).encode() + b"\n", content)
            except BaseException:
                self.stop()
                raise
            if not line:
                timed_out = self.stop() == -signal.SIGALRM
                cause = f"takes longer than the limit of {seconds} s" if timed_out else "stopped the process"
                raise MarshalError(Code.BAD_FILE, f"{source} {cause} to read and try it")
        reply = json.loads(line)
        if "code" in reply:
            raise MarshalError(Code(reply["code"]), reply["message"])
        return Summary.model_validate(reply)

    def stop(self) -> int | None:
        """Ends the process, and returns its exit status."""
        process, self._process = self._process, None
        if process is None:
            return None
        process.kill()
        with contextlib.suppress(BrokenPipeError):
            process.communicate()
        return process.wait()

    def _ask(self, *parts: bytes) -> bytes:
        if self._process is None or self._process.poll() is not None:
            self.stop()
            self._process = start_module(__name__, subprocess.PIPE, subprocess.PIPE)
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.writelines(parts)
            self._process.stdin.flush()
        return self._process.stdout.readline()


_READER = _Reader()
_KNOWN: dict[str, Summary] = {}
"""The latest answers, so that a command can read its files before it takes a lock."""
atexit.register(_READER.stop)


def start_reader() -> None:
    """Starts the child process now, so that the first file need not wait for it."""
    with contextlib.suppress(MarshalError):
        _READER.read(b"", "no file")


def read_summary(content: bytes, source: str) -> Summary:
    """Verifies the bytes of an ECM file as `parse_ecm` does, in a process that can be killed.

    Raises:
        MarshalError: The file is no valid ECM, or reading it passes a limit. `source` names it.
    """
    if len(content) > MAX_ECM_BYTES:
        raise too_large(source, MAX_ECM_BYTES)
    ecm_id = digest(content)
    if (summary := _KNOWN.get(ecm_id)) is None:
        summary = _READER.read(content, source)
        if len(_KNOWN) >= _MOST_KNOWN:
            _KNOWN.clear()
        _KNOWN[ecm_id] = summary
    return summary


def _serve() -> None:
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    if hard == resource.RLIM_INFINITY or hard > MAX_MEMORY_BYTES:
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, hard))
    # With no handler the alarm ends the process even inside a library's own loop, and even if the parent is gone.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    while line := sys.stdin.buffer.readline():
        request = json.loads(line)
        signal.alarm(request["seconds"])
        print(_answer(request["size"], request["source"]), flush=True)
        signal.alarm(0)


def _answer(size: int, source: str) -> str:
    try:
        return summarise(parse_ecm(sys.stdin.buffer.read(size), source)).model_dump_json()
    except MemoryError:
        failure = MarshalError(
            Code.BAD_FILE, f"{source} needs more than the limit of {MAX_MEMORY_BYTES:,} bytes to read"
        )
    except Exception as error:
        failure = as_marshal_error(error)
    return json.dumps({"code": int(failure.code), "message": failure.message})


if __name__ == "__main__":
    _serve()
