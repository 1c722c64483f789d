"""Has a task's kernels compiled by a process of their own, and follows its progress."""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import cache_folder
from skill_marshal_core.schema import digest_of
from skill_marshal_core.sim.versions import installed_version, source_digest
from skill_marshal_core.sim.warp.background import Background
from skill_marshal_core.sim.warp.gpu import gpu_name
from skill_marshal_core.tasks.rules import RULES
from skill_marshal_core.tasks.spec import Task, load_task

PROGRESS_PREFIX = "warp kernels: "
FROM_INPUT = "-"
"""In place of a task's name, it has the compile read the task's JSON from standard input."""

_LOG = logging.getLogger("skill_marshal.sim")


def kernel_folder() -> Path:
    return cache_folder() / "warp"


def _kernel_terms(task: Task) -> dict[str, Any]:
    """The keys of a task that decide which kernels it launches."""
    controller = {"type", "options", "composite", "composite_options"}
    keys = dict.fromkeys(("environment", "robots", "options", "modules", "rate"), True)
    return task.model_dump(mode="json", include={**keys, "controller": controller})


def stand_in(task: Task) -> Task:
    """The shipped task that has the same kernels as `task`, or else `task` itself."""
    shipped = load_task(RULES[task.environment].task) if task.environment in RULES else task
    return shipped if _kernel_terms(shipped) == _kernel_terms(task) else task


def receipt(task: Task, device: str) -> Path:
    """The file that exists once every kernel of `task` is in the cache, and has passed a trial."""
    hardware = device if device == "cpu" else gpu_name()
    made_by = [hardware, installed_version("warp-lang"), installed_version("mujoco-warp")]
    key = digest_of([*made_by, source_digest("sim/warp", "sim/scene"), _kernel_terms(task)])
    return kernel_folder() / f"{task.environment}-{key[:16]}"


class Compilation(Background):
    """A process that compiles one task's kernels in the background."""

    def __init__(self, task: Task, device: str, workers: int) -> None:
        self._receipt = receipt(task, device)
        command = ["skill_marshal_core.sim.warp.compile", FROM_INPUT, "--device", device, "--workers", str(workers)]
        given = stand_in(task).model_dump_json().encode()
        try:
            super().__init__(command, given, self._receipt.with_suffix(".log"), PROGRESS_PREFIX)
        except OSError as error:
            raise MarshalError(Code.UNAVAILABLE, f"cannot compile the warp kernels: {error}") from error

    @property
    def failure(self) -> str | None:
        """One sentence if the process has ended without compiling everything."""
        if self.exit_code is None or self._receipt.exists():
            return None
        return f"the warp kernels failed their compile or trial (exit code {self.exit_code}); see {self.log}"

    def wait(self, tick: Callable[[], None]) -> None:
        """Returns when the kernels are ready. `tick` is called meanwhile, and may raise to stop waiting."""
        super().wait(tick)
        if self.failure:
            raise MarshalError(Code.PROBE_FAILED, self.failure)


class Compiler:
    """Starts the compile of a task's kernels when they are first needed, at most once for each set of kernels."""

    def __init__(self, device: str, workers: int) -> None:
        self.device, self._workers = device, workers
        self._started: dict[Path, Compilation] = {}

    def pending(self, task: Task) -> Compilation | None:
        """The compile of `task`'s kernels, which this starts if need be, or None if they are ready."""
        if (wanted := receipt(task, self.device)).exists():
            return None
        if wanted not in self._started:
            _LOG.info("compiling the warp kernels of %s, once; this takes minutes", task.environment)
            self._started[wanted] = Compilation(task, self.device, self._workers)
        return self._started[wanted]
