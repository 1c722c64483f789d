"""What a command prints, and how it ends. Results go to stdout, and all else to stderr."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import typer

from skill_marshal_core._moved import keep_old_names
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.text import printable, printable_lines

if TYPE_CHECKING:
    from rich.console import RenderableType

    from skill_marshal_core.cli.consoles import Bars
    from skill_marshal_core.library.records import Decision

EXIT_REJECT, EXIT_BAD_INPUT, EXIT_INCONCLUSIVE, EXIT_INTERNAL = 1, 2, 3, 4
_VERDICT_EXITS = {"accept": 0, "reject": EXIT_REJECT, "inconclusive": EXIT_INCONCLUSIVE}


def emit(as_json: bool, data: object, shown: list[str] | RenderableType) -> None:
    """Prints a command's result, for a program or for a person.

    No control character in a text is printed. Give a list of lines where one may hold a user's line break.
    """
    if as_json:
        print(json.dumps(data))
    elif isinstance(shown, list):
        print("\n".join(map(printable, shown)), flush=True)
    elif isinstance(shown, str):
        print(printable_lines(shown), flush=True)
    else:
        from skill_marshal_core.cli.consoles import stdout

        stdout.print(shown)


def exit_with_verdict(decision: Decision, as_json: bool) -> NoReturn:
    """Prints a verdict, and exits with its code. A probe that failed or was cancelled is an internal error."""
    shown = [f"{decision.verdict}: {decision.grounds}"]
    if decision.activated:
        shown.append(f"generation {decision.generation} is live")
    elif decision.kind != "dry_run" and decision.verdict in ("accept", "inconclusive") and decision.evidence["attempt"]:
        shown.append(f"proposal {decision.proposal_id} is not live; 'skill-marshal status' shows what it waits for")
    emit(as_json, decision.model_dump(mode="json"), shown)
    raise typer.Exit(_VERDICT_EXITS.get(decision.verdict, EXIT_INTERNAL))


def check_writable(path: Path) -> None:
    """Finds out before a long run, and not after it, whether its result can be written. It makes the folder."""
    import tempfile

    if path.is_dir():
        raise MarshalError(Code.UNREADABLE_FILE, f"cannot write {path}: it is a folder")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise MarshalError(Code.UNREADABLE_FILE, f"cannot write {path}: {error.strerror}") from None


@contextmanager
def progress_bars() -> Iterator[Bars]:
    """Shows `Bars` for as long as it is open."""
    from skill_marshal_core.cli.consoles import Bars

    with (bars := Bars()):
        yield bars


keep_old_names(__name__)
