"""`skill-marshal watch`."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from skill_marshal_core.api.connection import Link, Overview
from skill_marshal_core.cli import describe
from skill_marshal_core.cli.connection import RosOption, connect
from skill_marshal_core.cli.consoles import stdout
from skill_marshal_core.cli.options import JsonOption, LibraryOption
from skill_marshal_core.cli.output import emit
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.text import printable

Row = tuple[str, ...]

_TICKING: Any = {"status": {"robots": {"__all__": {"last_heard"}}}}
"""What changes every second, and is no news."""
_COLOURS = {"accept": "green", "reject": "red", "error": "red", "rollback": "yellow", "inconclusive": "yellow"}


def watch(
    every: Annotated[float, typer.Option(min=0.1, max=3600, help="Seconds between looks.")] = 1.0,
    once: Annotated[bool, typer.Option("--once", help="Print the tables once, and end.")] = False,
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
) -> None:
    """Follow the releases, the queue and the decisions until Ctrl-C. Into a pipe it prints the rows that change."""
    with connect(library, ros) as link, contextlib.suppress(KeyboardInterrupt):
        views = [link.overview()] if once else _changes(link, every)
        if once or as_json:
            for view in views:
                data = {"error": view} if isinstance(view, str) else view.model_dump(mode="json")
                emit(as_json, data, _draw(view))
                stdout.file.flush()
        elif stdout.is_terminal:
            with Live(console=stdout, auto_refresh=False) as live:
                for view in views:
                    live.update(_draw(view), refresh=True)
        else:
            _print_new_rows(views)


def _changes(link: Link, every: float) -> Iterator[Overview | str]:
    """Each new overview, or why there is none."""
    shown: object = ""
    while True:
        try:
            view: Overview | str = link.overview()
        except MarshalError as error:
            if error.code not in (Code.UNAVAILABLE, Code.EMPTY_LIBRARY):
                raise
            view = f"waiting: {error}"
        gist = view if isinstance(view, str) else view.model_dump(exclude=_TICKING)
        if gist != shown:
            shown = gist
            yield view
        time.sleep(every)


def _print_new_rows(views: Iterable[Overview | str]) -> None:
    """Prints a line for each row that is new or has changed."""
    shown: set[tuple[str, str]] = set()
    for view in views:
        if isinstance(view, str):
            # The heading is printed again when the wait is over.
            lines, shown = [view], {row for row in shown if row[0]}
        else:
            rows = [("", line) for line in _heading(view)]
            for columns, table in _tables(view).items():
                rows += [(key, f"{columns[0].lower()}: {'  '.join(filter(None, row))}") for key, row in table.items()]
            lines, shown = [line for key, line in rows if (key, line) not in shown], set(rows)
        if lines:
            emit(False, None, lines)


def _heading(view: Overview) -> list[str]:
    status = view.status
    return [
        f"generation {status.generation}{', activations paused' if status.paused else ''}",
        f"governor: {describe.doing(status.governor)}",
        *(f"trial of {each.proposal_id}: {describe.trial_progress(each)}" for each in status.trials),
        f"monitor: {status.monitor}; {status.monitor_detail}",
    ]


def _tables(view: Overview) -> dict[Row, dict[str, Row]]:
    """Each table by its columns, and each of its rows by what it is about."""
    releases: dict[str, Row] = {
        str(run.generation): (
            str(run.generation),
            describe.when(run.start),
            describe.changes(run),
            describe.people(run),
            describe.tally(run),
        )
        for run in view.releases
    }
    return {
        ("Release", "Live since", "Change", "Who", "On the robot"): releases,
        ("Robot", "Runs", "Heard"): {
            each.id: (each.id, str(each), describe.heard(each)) for each in view.status.robots
        },
        ("Proposal", "State", "Change", "From"): {
            each.id: (each.id, each.state.replace("_", " "), ", ".join(each.changes), each.actor)
            for each in view.status.waiting
        },
        ("Decision", "Time", "Skill", "Who", "Reason"): {
            each.id: (each.verdict or each.kind, describe.when(each.time), each.skill, each.actor, each.reason)
            for each in view.decisions
        },
    }


def _draw(view: Overview | str) -> RenderableType:
    if isinstance(view, str):
        return printable(view)
    head, *lines = map(printable, _heading(view))
    tables = [_table(columns, rows.values()) for columns, rows in _tables(view).items() if rows]
    return Group(Text(head, "bold"), *map(Text, lines), *tables)


def _table(columns: Row, rows: Iterable[Row]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell), _COLOURS.get(cell, "")) for cell in row))
    return table
