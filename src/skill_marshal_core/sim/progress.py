"""The callbacks by which a run tells its caller how far it has come."""

from __future__ import annotations

from collections.abc import Callable

Progress = Callable[[int], None]
"""Told how many more episodes have finished, which may be none. It may raise to stop the run."""

Report = Callable[[str, int, int], None]
"""Told the stage, the episodes done in it, and the most that it can take. It may raise to stop the run."""


def counting(report: Report, stage: str, total: int) -> Progress:
    """Starts a stage, and turns an engine's increments into running totals for `report`."""
    done = 0

    def progress(more: int) -> None:
        nonlocal done
        done += more
        report(stage, done, total)

    progress(0)
    return progress
