"""Puts the commands together, and turns every failure into one sentence and an exit code."""

from __future__ import annotations

import json
import logging
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

import skill_marshal_core
from skill_marshal_core.cli import (
    bench,
    check,
    doctor,
    explain,
    importing,
    init,
    library,
    probe,
    propose,
    ranges,
    release,
    status,
    study,
    train,
    verify,
    watch,
)
from skill_marshal_core.cli.options import LibraryOption
from skill_marshal_core.cli.output import EXIT_BAD_INPUT, EXIT_INTERNAL, stderr
from skill_marshal_core.errors import Code, MarshalError, as_marshal_error

_LOG = logging.getLogger("skill_marshal")

_USAGE_ERROR: Any = typer.BadParameter.__base__
"""Click's `UsageError`, which typer does not export."""


def _group(*commands: Callable[..., None], help: str) -> typer.Typer:
    """`--help` lists the commands in this order."""
    group = typer.Typer(
        help=help, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    for command in commands:
        group.command(command.__name__.removesuffix("_"))(command)
    return group


app = _group(
    *(init.init, doctor.doctor, train.train, importing.import_, importing.exporter, release.adopt),
    *(probe.probe, check.check, propose.propose, propose.extend, release.withdraw),
    *(status.status, status.history, watch.watch, explain.explain, explain.replay),
    *(release.approve, release.decline, release.rollback, release.pause, release.resume, release.anchor),
    *(release.pardon, release.retire, release.revise, bench.bench, verify.verify, ranges.ranges),
    help="Probe, judge and record updates of a robot's learned skills.\n\n"
    "Exit codes: 0 done or accept, 1 reject, 2 bad input, 3 inconclusive, 4 internal error.",
)
app.add_typer(_group(study.run, study.analyze, help="Run and analyze the paper's study."), name="study")
app.add_typer(
    _group(library.pull, library.verify, library.export, library.gc, help="Copy, check and tidy a library."),
    name="library",
)


def _show_version(asked: bool) -> None:
    if asked:
        print(skill_marshal_core.__version__)
        raise typer.Exit


@app.callback()
def _options(
    folder: LibraryOption = None,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    if folder is not None:
        os.environ["SKILL_MARSHAL_LIBRARY"] = str(folder)


class _ToStderr(logging.Handler):
    """Prints through the console that the progress bars use, so that the two do not collide."""

    def emit(self, record: logging.LogRecord) -> None:
        stderr.print(self.format(record), soft_wrap=True)


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    _LOG.handlers, _LOG.propagate = [_ToStderr()], False
    _LOG.setLevel(logging.INFO)
    try:
        sys.exit(app(arguments, prog_name="skill-marshal", standalone_mode=False) or 0)
    except _USAGE_ERROR as error:
        error.show()
        failure = MarshalError(Code.BAD_PARAMETER, error.format_message())
    except Exception as error:
        if not isinstance(error, MarshalError):
            _LOG.exception("internal error")
        failure = as_marshal_error(error)
        _LOG.error("error %s: %s", failure.code.name, failure.message)
    if "--json" in arguments:
        print(json.dumps({"code": int(failure.code), "error": failure.code.name, "message": failure.message}))
    sys.exit(EXIT_BAD_INPUT if failure.code < Code.PROBE_FAILED else EXIT_INTERNAL)
