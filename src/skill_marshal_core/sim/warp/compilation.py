"""Has a task's kernels compiled by a process of their own, and follows its progress."""

from __future__ import annotations

import contextlib
import logging
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import cache_folder
from skill_marshal_core.schema import digest_of
from skill_marshal_core.sim.versions import installed_version, source_digest
from skill_marshal_core.sim.warp.gpu import gpu_name
from skill_marshal_core.tasks.rules import RULES
from skill_marshal_core.tasks.spec import Task

PROGRESS_PREFIX = "warp kernels: "

_LOG = logging.getLogger("skill_marshal.sim")
_TICK_SECONDS = 0.2


def kernel_folder() -> Path:
    return cache_folder() / "warp"


def receipt(task: Task, device: str) -> Path:
    """The file that exists once every kernel of `task` is in the cache, and has passed a trial."""
    hardware = device if device == "cpu" else gpu_name()
    made_by = [hardware, installed_version("warp-lang"), installed_version("mujoco-warp")]
    return kernel_folder() / f"{task.environment}-{digest_of([*made_by, source_digest('sim/warp', 'sim/scene')])[:16]}"


class Compilation:
    """A process that compiles one task's kernels in the background.

    The process is left to finish if its parent ends first. A command that `native` serves in seconds
    would otherwise start the same compile every time, and never gain from it.
    """

    def __init__(self, task: Task, device: str, workers: int) -> None:
        self._receipt = receipt(task, device)
        self._log = self._receipt.with_suffix(".log")
        command = [sys.executable, "-m", "skill_marshal_core.sim.warp.compile", RULES[task.environment].task]
        try:
            self._log.parent.mkdir(parents=True, exist_ok=True)
            with self._log.open("ab") as log:
                start = log.tell()
                self._process = subprocess.Popen(
                    [*command, "--device", device, "--workers", str(workers)],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        except OSError as error:
            raise MarshalError(Code.UNAVAILABLE, f"cannot compile the warp kernels: {error}") from error
        self._follower = threading.Thread(target=self._follow, args=(start,), name="warp-compile", daemon=True)
        self._follower.start()

    @property
    def failure(self) -> str | None:
        """One sentence if the process has ended without compiling everything."""
        if self._follower.is_alive() or self._receipt.exists():
            return None
        return f"the warp kernels failed their compile or trial (exit code {self._process.returncode}); see {self._log}"

    def wait(self, tick: Callable[[], None]) -> None:
        """Returns when the kernels are ready. `tick` is called meanwhile, and may raise to stop waiting."""
        while self._follower.is_alive():
            tick()
            self._follower.join(_TICK_SECONDS)
        if self.failure:
            raise MarshalError(Code.PROBE_FAILED, self.failure)

    def _follow(self, start: int) -> None:
        with self._log.open(errors="replace") as log:
            log.seek(start)
            while self._process.returncode is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(_TICK_SECONDS)
                for line in log.readlines():
                    if line.startswith(PROGRESS_PREFIX):
                        _LOG.info("%s", line.rstrip())


class Compiler:
    """Starts the compile of a task's kernels when they are first needed, at most once for each environment."""

    def __init__(self, device: str, workers: int) -> None:
        self.device, self._workers = device, workers
        self._started: dict[str, Compilation] = {}

    def pending(self, task: Task) -> Compilation | None:
        """The compile of `task`'s kernels, which this starts if need be, or None if they are ready."""
        if receipt(task, self.device).exists():
            return None
        if task.environment not in self._started:
            _LOG.info("compiling the warp kernels of %s, once; this takes minutes", task.environment)
            self._started[task.environment] = Compilation(task, self.device, self._workers)
        return self._started[task.environment]
