"""`skill-marshal watch`."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

import typer
from rich import box
from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from skill_marshal_core.api.connection import Link, Overview
from skill_marshal_core.cli import describe
from skill_marshal_core.cli.connection import RosOption, connect
from skill_marshal_core.cli.options import JsonOption, LibraryOption
from skill_marshal_core.cli.output import emit, stdout
from skill_marshal_core.errors import Code, MarshalError

_COLOURS = {"accept": "green", "reject": "red", "error": "red", "rollback": "yellow", "inconclusive": "yellow"}


def watch(
    every: Annotated[float, typer.Option(min=0.1, max=3600, help="Seconds between looks.")] = 1.0,
    once: Annotated[bool, typer.Option("--once", help="Print the tables once, and end.")] = False,
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
) -> None:
    """Follow the releases, the queue and the decisions until Ctrl-C. Into a pipe it prints each change."""
    with connect(library, ros) as link, contextlib.suppress(KeyboardInterrupt):
        views = [link.overview()] if once else _changes(link, every)
        if stdout.is_terminal and not (once or as_json):
            with Live(console=stdout, auto_refresh=False) as live:
                for view in views:
                    live.update(_draw(view), refresh=True)
            return
        for view in views:
            data = {"error": view} if isinstance(view, str) else view.model_dump(mode="json")
            emit(as_json, data, _draw(view))
            stdout.file.flush()


def _changes(link: Link, every: float) -> Iterator[Overview | str]:
    """Each new overview, or why there is none."""
    shown: Overview | str = ""
    while True:
        try:
            view: Overview | str = link.overview()
        except MarshalError as error:
            if error.code not in (Code.UNAVAILABLE, Code.EMPTY_LIBRARY):
                raise
            view = f"waiting: {error}"
        if view != shown:
            yield (shown := view)
        time.sleep(every)


def _draw(view: Overview | str) -> RenderableType:
    if isinstance(view, str):
        return view
    status = view.status
    head = f"generation {status.generation}{', activations paused' if status.paused else ''}"
    lines = [f"governor: {describe.doing(status.governor)}", f"monitor: {status.monitor}; {status.monitor_detail}"]
    releases = [
        (
            str(run.generation),
            describe.when(run.start),
            describe.changes(run),
            describe.people(run),
            describe.tally(run),
        )
        for run in view.releases
    ]
    waiting = [(each.id, each.state.replace("_", " "), ", ".join(each.changes), each.actor) for each in status.waiting]
    decisions = [(describe.when(d.time), d.verdict or d.kind, d.skill, d.actor, d.reason) for d in view.decisions]
    return Group(
        Text(head, "bold"),
        *map(Text, lines),
        *_table(("Release", "Live since", "Change", "Who", "On the robot"), releases),
        *_table(("Proposal", "State", "Change", "From"), waiting),
        *_table(("Time", "Decision", "Skill", "Who", "Reason"), decisions),
    )


def _table(columns: Iterable[str], rows: Sequence[Iterable[str]]) -> list[Table]:
    """Nothing if there are no rows."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(Text(describe.printable(cell), _COLOURS.get(cell, "")) for cell in row))
    return [table] if rows else []
