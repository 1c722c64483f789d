"""A study's analysis for a person: one HTML page that loads nothing from anywhere, or a few lines for a terminal."""

from __future__ import annotations

from pathlib import Path

from rich.console import Group, RenderableType
from rich.table import Column, Table

from skill_marshal_core.report.output import percent, save_page
from skill_marshal_core.study.estimates import Json


def write_study_page(analysis: Json, path: Path) -> None:
    from skill_marshal_core.report import frontier

    save_page(path, "study.html", **analysis, oracle_plot=frontier.oracle_plot, resampled_plot=frontier.resampled_plot)


def summary(analysis: Json) -> RenderableType:
    """The main findings of an analysis, as text and tables for a terminal."""
    parts: list[RenderableType] = []
    for name, task in analysis["tasks"].items():
        parts += [f"{name}. {task['dominant']['reason']}."]
        if effect := task["dominant"]["effect"]:
            rates = f"{effect['with']['rate']:.1%} of the time with it, and {effect['without']['rate']:.1%} without"
            parts += [f"Compositions succeed {rates}."]
        rows = [[phase, *(percent(cell["rate"]) for cell in row.values())] for phase, row in task["atomic"].items()]
        parts += [*(f"{note}." for note in task["notes"]), *_table(["% alone", *task["versions"]], rows), ""]
    if selectors := analysis["selectors"]:
        keys = ("match_strict", "match_tolerant", "match_reward", "fallbacks")
        rows = [[name, *("n/a" if each[k] is None else str(each[k]) for k in keys)] for name, each in selectors.items()]
        parts += [f"Of {analysis['updates']} updates, the matches with each oracle and the composition probes used:"]
        parts += _table(["selector", "strict", "tolerant", "reward", "probes"], rows)
    if resampled := analysis["resampled"]:
        keys = ("right", "harmful_accepted", "harmless_rejected", "inconclusive")
        scores = resampled["selectors"].items()
        rows = [[name, *(percent(each[k]) for k in keys), f"{each['episodes']:,.0f}"] for name, each in scores]
        parts += [f"\nResampled, in percent; {resampled['harmful']} of the updates are harmful:"]
        parts += _table(["selector", *(key.replace("_", "\n") for key in keys), "episodes"], rows)
    return Group(*parts)


def _table(header: list[str], rows: list[list[str]]) -> list[RenderableType]:
    columns = (Column(name, justify="right" if number else "left") for number, name in enumerate(header))
    table = Table(*columns, box=None)
    for row in rows:
        table.add_row(*row)
    return ["", table]
