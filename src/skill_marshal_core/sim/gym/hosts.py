"""Holds a task's `Instances` in this process or in a runtime, behind one way to call them."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.runtimes.process import RuntimeProcess, ScriptError
from skill_marshal_core.sim.cameras.graphics import NoRendererError, backend
from skill_marshal_core.sim.gym import instances
from skill_marshal_core.sim.modules import allowed_entries, import_modules, is_path
from skill_marshal_core.tasks.spec import Task
from skill_marshal_core.text import printable

PATIENCE = 600.0
"""The seconds that a runtime may take over one call, such as making a batch of environments."""


class EnvironmentFaultError(Exception):
    """The environment raised an exception of the class named `kind`."""

    def __init__(self, kind: str, cause: str) -> None:
        super().__init__(printable(cause if kind == instances.UnfitError.__name__ else f"{kind}: {cause}"))
        self.kind = kind


class Host(Protocol):
    """A place where environments run.

    Attributes:
        digests: A hash of each module's code, unless `versions.software` has it already.
    """

    digests: dict[str, str]

    def call(self, method: str, *arguments: Any) -> Any:
        """Calls a method of `Instances`, and raises `EnvironmentFaultError` if that fails."""

    def close(self) -> None: ...


def open_host(task: Task, features: list[str] | None) -> Host:
    """Makes the environment of `task`. `features` are as for `Instances`.

    Raises:
        MarshalError: A module or the runtime is not allowed here, or the environment cannot be made.
    """
    source, options = f"task '{task.name}'", task.options
    if options.get("render_mode") == "human":
        raise MarshalError(Code.BAD_CONFIG, f"{source}: options: probes open no window, so leave out 'render_mode'")
    arguments = {"environment": task.environment, "options": options, "reseed": task.reseed, "features": features}
    _render_with_no_display()
    try:
        return (_InRuntime if task.runtime else _Here)(task, source, arguments)
    except EnvironmentFaultError as fault:
        unregistered = fault.kind in ("NameNotFound", "NamespaceNotFound")
        hint = "; list the module that registers it under 'modules'" if unregistered else ""
        where = f" in the runtime '{task.runtime}'" if task.runtime else ""
        cause = f"cannot use {printable(task.environment)}{where}: {str(fault).rstrip('.')}{hint}"
        raise MarshalError(Code.BAD_CONFIG, f"{source}: {cause}") from fault


def _render_with_no_display() -> None:
    """Names a renderer that works here. Gymnasium's MuJoCo environments would otherwise ask for a window."""
    if not os.environ.get("MUJOCO_GL") and (found := _backend_if_any()):
        os.environ["MUJOCO_GL"] = found


@functools.cache
def _backend_if_any() -> str | None:
    """It remembers that there is none too, since each search starts processes."""
    try:
        return backend()
    except NoRendererError:
        return None


class _Here:
    def __init__(self, task: Task, source: str, arguments: dict[str, Any]) -> None:
        if importlib.util.find_spec("gymnasium") is None:
            raise MarshalError(Code.UNAVAILABLE, f'{source} needs Gymnasium; run pip install ".[gymnasium]" in a clone')
        self.digests: dict[str, str] = {}
        with contextlib.redirect_stdout(sys.stderr):
            import_modules(task.modules, source)
        self._instances = self._guarded(lambda: instances.Instances(**arguments))

    def call(self, method: str, *arguments: Any) -> Any:
        return self._guarded(getattr(self._instances, method), *arguments)

    @staticmethod
    def _guarded(function: Callable[..., Any], *arguments: Any) -> Any:
        """Keeps what an environment prints, such as pygame's greeting, out of a command's results."""
        try:
            with contextlib.redirect_stdout(sys.stderr):
                return function(*arguments)
        except Exception as error:
            raise EnvironmentFaultError(type(error).__name__, str(error)) from error

    def close(self) -> None:
        with contextlib.suppress(EnvironmentFaultError):
            self.call("close")


class _InRuntime:
    def __init__(self, task: Task, source: str, arguments: dict[str, Any]) -> None:
        folders = {
            name: str(Path(entry).expanduser().resolve().parent) if is_path(entry) else None
            for name, entry in allowed_entries(task.modules, source).items()
        }
        self._process = RuntimeProcess(task.runtime, Path(instances.__file__))
        self.digests = self._ask("import_modules", folders=folders)
        self._ask("open_instances", **arguments)

    def call(self, method: str, *arguments: Any) -> Any:
        return self._ask("call", method=method, arguments=arguments)

    def _ask(self, function: str, /, **arguments: Any) -> Any:
        try:
            return self._process.call(function, PATIENCE, **arguments)
        except ScriptError as error:
            raise EnvironmentFaultError(error.kind, error.cause) from None

    def close(self) -> None:
        self._process.close()
