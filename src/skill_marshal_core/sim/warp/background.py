"""Runs a long job in a process of its own, and follows its progress."""

from __future__ import annotations

import contextlib
import logging
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

_LOG = logging.getLogger("skill_marshal.sim")
_TICK_SECONDS = 0.2


class Background:
    """A Python module that runs beside this process. It is left to finish if this process ends first.

    A command that `native` serves in seconds would otherwise start the same job every time, and never gain from it.
    """

    def __init__(self, command: Sequence[str], given: bytes, log: Path, prefix: str, locks: Sequence[int] = ()) -> None:
        """Starts `python -m COMMAND`, which can import whatever this process can.

        Args:
            given: Its standard input.
            log: The file that its output is added to.
            prefix: Lines that start with this also go to the logger.
            locks: Locked file descriptors, which it holds until it ends.

        Raises:
            OSError: The log cannot be written, or the process cannot start.
        """
        self.log, self._prefix = log, prefix
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as output, tempfile.TemporaryFile() as source:
            source.write(given)
            source.seek(0)
            start = output.tell()
            self._process = subprocess.Popen(
                [sys.executable, "-m", *command],
                stdin=source,
                stdout=output,
                stderr=output,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                pass_fds=locks,
                start_new_session=True,
            )
        self._follower = threading.Thread(target=self._follow, args=(start,), name=command[0], daemon=True)
        self._follower.start()

    @property
    def exit_code(self) -> int | None:
        """None until the process has ended and its progress is logged."""
        return None if self._follower.is_alive() else self._process.wait()

    def wait(self, tick: Callable[[], None]) -> None:
        """Returns when the process has ended. `tick` is called meanwhile, and may raise to stop waiting."""
        while self._follower.is_alive():
            tick()
            self._follower.join(_TICK_SECONDS)

    def _follow(self, start: int) -> None:
        # The cache may be deleted at any time, and the log with it.
        with contextlib.suppress(OSError), self.log.open(errors="replace") as log:
            log.seek(start)
            while self._process.returncode is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(_TICK_SECONDS)
                for line in log.readlines():
                    if line.startswith(self._prefix):
                        _LOG.info("%s", line.rstrip())
        self._process.wait()
