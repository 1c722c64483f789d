"""One HTML page on a verdict. It loads nothing from anywhere, and every label in it stays text."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

import jinja2

from skill_marshal_core.governance.evidence import Evidence
from skill_marshal_core.library.records import Decision
from skill_marshal_core.report.output import save
from skill_marshal_core.report.plots import difference_plot, phase_plot


def write_page(decision: Decision, path: Path, later: Sequence[Decision] | None = None) -> None:
    """`later` are the decisions that followed on the same proposal, or None if it is in no library."""
    templates = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(loader=templates, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["when"] = lambda time: f"{datetime.fromtimestamp(time, timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
    environment.filters["points"] = lambda fraction: f"{100 * fraction:+.1f}"
    page = environment.get_template("explain.html").render(
        decision=decision,
        later=later,
        evidence=Evidence.model_validate(decision.evidence),
        difference_plot=difference_plot,
        phase_plot=phase_plot,
    )
    save(path, page.encode())
