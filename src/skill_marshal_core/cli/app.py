"""Puts the commands together, and turns every failure into one sentence and an exit code."""

from __future__ import annotations

import functools
import gc
import io
import json
import logging
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Container
from typing import Annotated, Any, cast

import typer

import skill_marshal_core
from skill_marshal_core.cli.commands import COMMANDS, GROUPS
from skill_marshal_core.cli.options import LibraryOption
from skill_marshal_core.cli.output import EXIT_BAD_INPUT, EXIT_INTERNAL
from skill_marshal_core.errors import Code, MarshalError, as_marshal_error
from skill_marshal_core.text import printable, printable_lines, storable

_LOG = logging.getLogger("skill_marshal")

_USAGE_ERROR: Any = typer.BadParameter.__base__
"""Click's `UsageError`, which typer does not export."""
_NEVER_PATHS = {
    "actor", "reason", "label", "skill", "selector", "name", "proposal", "verdict", "object_id", "ros", "robot",
    "robots", "episode",
}  # fmt: skip


def _with_storable_text(command: Callable[..., None]) -> Callable[..., None]:
    """Has a byte that is not UTF-8 escaped in each argument that is stored or sent. A path needs its own bytes."""

    @functools.wraps(command)
    def run(**given: Any) -> None:
        texts = {name: storable(text) for name, text in given.items() if name in _NEVER_PATHS and isinstance(text, str)}
        command(**given | texts)

    return run


def _show_version(asked: bool) -> None:
    if asked:
        print(skill_marshal_core.__version__)
        raise typer.Exit


def _options(
    folder: LibraryOption = None,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    if folder is not None:
        os.environ["SKILL_MARSHAL_LIBRARY"] = str(folder)


def _group(help: str) -> typer.Typer:
    return typer.Typer(
        help=help, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )


def _load(function: str) -> Callable[..., None]:
    return _with_storable_text(pkgutil.resolve_name(f"{__package__}.{function}"))


def _build(wanted: Container[str]) -> typer.Typer:
    """The whole command line. Only the `wanted` commands are loaded; the others just have their line in `--help`."""
    root = _group(
        "Probe, judge and record updates of a robot's learned skills.\n\n"
        "Exit codes: 0 done or accept, 1 reject, 2 bad input, 3 inconclusive, 4 internal error."
    )
    root.callback()(_options)
    for name, (function, summary) in COMMANDS.items():
        if name in wanted:
            root.command(name)(_load(function))
        else:
            root.command(name, help=summary)(lambda: None)
    for name, (functions, summary) in GROUPS.items():
        root.add_typer(group := _group(summary), name=name)
        for function in functions if name in wanted else ():
            group.command(function)(_load(f"{name}:{function}"))
    return root


def __getattr__(name: str) -> typer.Typer:
    """`app` has every command. It is built when a program first asks for it, and `main` then runs that one."""
    if name != "app":
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    globals()[name] = whole = _build({*COMMANDS, *GROUPS})
    return whole


def _app_for(arguments: list[str], owns_process: bool) -> typer.Typer:
    if "app" in globals():
        return cast(typer.Typer, globals()["app"])
    if not owns_process:
        return _build(arguments)
    # Else pydantic would read every installed package's entry points.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # What is imported lives until the exit. Searching it for garbage, now and then, only slows a light command.
    gc.disable()
    try:
        return _build(arguments)
    finally:
        gc.freeze()
        gc.enable()


class _ToStderr(logging.Handler):
    """Prints through the console that the progress bars use, so that the two do not collide.

    A message may go on over indented lines, as for code to copy. Any other line break could forge a message.
    """

    def emit(self, record: logging.LogRecord) -> None:
        from skill_marshal_core.cli.consoles import stderr

        lines = re.split(r"\n(?=\n* {2})", record.getMessage())
        stderr.print("\n".join(printable(line) for line in lines), soft_wrap=True)
        if record.exc_info:
            stderr.print(printable_lines(logging.Formatter().formatException(record.exc_info)), soft_wrap=True)


def main(arguments: list[str] | None = None) -> None:
    owns_process = arguments is None
    arguments = sys.argv[1:] if arguments is None else arguments
    _LOG.handlers, _LOG.propagate = [_ToStderr()], False
    _LOG.setLevel(logging.INFO)
    try:
        app = _app_for(arguments, owns_process)
        sys.exit(app(arguments, prog_name="skill-marshal", standalone_mode=False) or 0)
    except _USAGE_ERROR as error:
        error.show(shown := io.StringIO())
        print(printable_lines(shown.getvalue()), end="", file=sys.stderr)
        failure = MarshalError(Code.BAD_PARAMETER, error.format_message())
    except Exception as error:
        failure = as_marshal_error(error)
        if failure is not error and failure.code == Code.INTERNAL:
            _LOG.exception("internal error")
        _LOG.error("error %s: %s", failure.code.name, failure.message)
    if "--json" in arguments:
        print(json.dumps({"code": int(failure.code), "error": failure.code.name, "message": failure.message}))
    sys.exit(EXIT_BAD_INPUT if failure.code < Code.PROBE_FAILED else EXIT_INTERNAL)
