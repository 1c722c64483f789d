"""What a command prints, and how it ends. Results go to stdout, and all else to stderr."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import typer
from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.library.records import Decision
from skill_marshal_core.sim.progress import Report

EXIT_REJECT, EXIT_BAD_INPUT, EXIT_INCONCLUSIVE, EXIT_INTERNAL = 1, 2, 3, 4
_VERDICT_EXITS = {"accept": 0, "reject": EXIT_REJECT, "inconclusive": EXIT_INCONCLUSIVE}

stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)


def emit(as_json: bool, data: object, shown: RenderableType) -> None:
    """Prints a command's result, for a program or for a person."""
    if as_json:
        print(json.dumps(data))
    else:
        stdout.print(shown, soft_wrap=isinstance(shown, str))


def exit_with_verdict(decision: Decision, as_json: bool) -> NoReturn:
    """Prints a verdict, and exits with its code. A probe that failed or was cancelled is an internal error."""
    shown = f"{decision.verdict}: {decision.grounds}"
    if decision.activated:
        shown += f"\ngeneration {decision.generation} is live"
    elif decision.kind != "dry_run" and decision.verdict in ("accept", "inconclusive") and decision.evidence["attempt"]:
        shown += f"\nproposal {decision.proposal_id} is not live; 'skill-marshal status' shows what it waits for"
    emit(as_json, decision.model_dump(mode="json"), shown)
    raise typer.Exit(_VERDICT_EXITS.get(decision.verdict, EXIT_INTERNAL))


def check_writable(path: Path) -> None:
    """Finds out before a long run, and not after it, whether its result can be written. It makes the folder."""
    if path.is_dir():
        raise MarshalError(Code.UNREADABLE_FILE, f"cannot write {path}: it is a folder")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise MarshalError(Code.UNREADABLE_FILE, f"cannot write {path}: {error.strerror}") from None


@contextmanager
def progress_bars() -> Iterator[Report]:
    """Gives a function of (stage, done, total) that keeps one bar for each stage, on a terminal."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as bars:
        stages: dict[str, TaskID] = {}

        def report(stage: str, done: int, total: int) -> None:
            if stage not in stages:
                stages[stage] = bars.add_task(stage)
            bars.update(stages[stage], completed=done, total=total)

        yield report
