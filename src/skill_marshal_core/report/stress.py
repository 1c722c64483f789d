"""The page of `skill-marshal stress`."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from skill_marshal_core.api.stressing import Point, Stress
from skill_marshal_core.report.output import save_page
from skill_marshal_core.report.plots import NEW, OLD, new_figure, to_svg


def write_stress_page(result: Stress, path: Path) -> None:
    save_page(path, "stress.html", result=result, sweep_plot=_sweep_plot)


def _sweep_plot(name: str, points: list[Point]) -> str:
    figure, axes = new_figure()
    for shift, (arm, colour) in enumerate((("release", OLD), ("candidate", NEW))):
        if ran := [(place, point.arms[arm]) for place, point in enumerate(points) if arm in point.arms]:
            places, rates, lows, highs = np.array([(place, each.rate, *each.interval) for place, each in ran]).T
            spans = 100 * np.array([rates - lows, highs - rates]).clip(0)
            line = "-" if name != "scenarios" else ""
            axes.errorbar(places + 0.06 * shift, 100 * rates, spans, color=colour, fmt=f"o{line}", capsize=3, label=arm)
    axes.set_xticks(range(len(points)), [point.label for point in points])
    axes.set(xlabel=name, ylabel="success (%)", ylim=(-3, 103))
    return to_svg(figure)
