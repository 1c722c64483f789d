"""The terminal, for tables, live views and progress bars. Plain text needs none, and so need not load rich."""

from __future__ import annotations

from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from skill_marshal_core.text import printable

stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)


class Bars(Progress):
    """One bar for each stage, on a terminal, and a note beneath them. Call it with (stage, done, total)."""

    def __init__(self) -> None:
        self._stages: dict[str, TaskID] = {}
        self._note = ""
        columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn())
        super().__init__(*columns, TimeElapsedColumn(), console=stderr, transient=True, disable=not stderr.is_terminal)

    def __call__(self, stage: str, done: int, total: int) -> None:
        if stage not in self._stages:
            self._stages[stage] = self.add_task(printable(stage), total=total)
        self.update(self._stages[stage], completed=done, total=total)

    def keep_only(self, stage: str) -> None:
        """Removes the other stages' bars. One who only looks now and then has missed their ends."""
        for other in self._stages.keys() - {stage}:
            self.remove_task(self._stages.pop(other))

    def note(self, what: object) -> None:
        """Replaces the note by the text of `what`, or with None removes it."""
        self._note = "" if what is None else printable(str(what))
        self.refresh()

    def get_renderables(self) -> Iterator[RenderableType]:
        yield from super().get_renderables()
        if self._note:
            yield self._note
