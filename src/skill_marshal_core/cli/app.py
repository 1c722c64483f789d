"""Puts the commands together, and turns every failure into one sentence and an exit code."""

from __future__ import annotations

import json
import logging
import os
import sys
from typing import Annotated

import typer

import skill_marshal_core
from skill_marshal_core.cli import (
    bench,
    bridge,
    check,
    common,
    importing,
    library,
    manage,
    probe,
    project,
    records,
    study,
    train,
    updates,
    verify,
)
from skill_marshal_core.errors import Code, MarshalError, as_marshal_error

_LOG = logging.getLogger("skill_marshal")

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    *(manage.adopt, probe.probe, check.check, bench.bench, verify.verify),
    *(records.status, records.history, records.explain, records.replay),
    *(manage.approve, manage.decline, manage.rollback, manage.pause, manage.resume, manage.anchor, manage.pardon),
):
    app.command()(command)
for module in (updates, project, importing, train, study, library, bridge):
    module.register(app)


def _show_version(asked: bool) -> None:
    if asked:
        print(skill_marshal_core.__version__)
        raise typer.Exit


@app.callback()
def _options(
    folder: common.LibraryOption = None,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Probe, judge and record updates of a robot's learned skills.

    Exit codes: 0 done or accept, 1 reject, 2 bad input, 3 inconclusive, 4 internal error.
    """
    if folder is not None:
        os.environ["SKILL_MARSHAL_LIBRARY"] = str(folder)


class _ToStderr(logging.Handler):
    """Prints through the console that the progress bars use, so that the two do not collide."""

    def emit(self, record: logging.LogRecord) -> None:
        common.stderr.print(self.format(record), soft_wrap=True)


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    _LOG.handlers, _LOG.propagate = [_ToStderr()], False
    _LOG.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="skill-marshal")
    except Exception as error:
        if not isinstance(error, MarshalError):
            _LOG.exception("internal error")
        failure = as_marshal_error(error)
        _LOG.error("error %s: %s", failure.code.name, failure.message)
        if "--json" in arguments:
            print(json.dumps({"code": int(failure.code), "error": failure.code.name, "message": failure.message}))
        sys.exit(common.EXIT_BAD_INPUT if failure.code < Code.PROBE_FAILED else common.EXIT_INTERNAL)
