"""The cost-accuracy frontier of the selectors, as SVG to put inside a page."""

from __future__ import annotations

from collections.abc import Mapping

from matplotlib.figure import Figure

from skill_marshal_core.report.plots import OLD, new_figure, to_svg
from skill_marshal_core.study.estimates import Json

_MARKS = {
    "naive": ("v", "#57606a"),
    "freeze": ("^", "#57606a"),
    "atomic_only": ("D", "#d9822b"),
    "hybrid_10": ("o", "#9cc3e6"),
    "hybrid_20": ("o", "#4a90cc"),
    "hybrid_30": ("o", "#124a7a"),
    "full_reval": ("s", "#7b4ba8"),
    "certified": ("*", "#1a7f37"),
}


def frontier(points: Mapping[str, tuple[float, float]]) -> list[tuple[float, float]]:
    """The (cost, accuracy) points that no other beats on both, cheapest first."""
    best: list[tuple[float, float]] = []
    for cost, accuracy in sorted(points.values(), key=lambda point: (point[0], -point[1])):
        if not best or accuracy > best[-1][1]:
            best.append((cost, accuracy))
    return best


def oracle_plot(selectors: Json, oracle: str) -> str:
    """An SVG plot of each selector's agreement with `oracle`, against how often it probes the composition."""
    scores = {name: each["oracles"][oracle] for name, each in selectors.items()}
    figure = _plot({name: (100 * score["cost"], 100 * score["rate"]) for name, score in scores.items()})
    axes = figure.axes[0]
    for name, score in scores.items():
        axes.vlines(100 * score["cost"], *(100 * end for end in score["interval"]), color=_MARKS[name][1], alpha=0.35)
    axes.set(xlim=(-6, 106), xlabel="updates with a composition probe (%)", ylabel=f"matches the {oracle} oracle (%)")
    return to_svg(figure)


def resampled_plot(selectors: Json) -> str:
    """An SVG plot of each selector's share of right verdicts under resampling, against the episodes that it uses."""
    figure = _plot({name: (score["episodes"], 100 * score["right"]) for name, score in selectors.items()})
    axes = figure.axes[0]
    axes.set_xscale("symlog", linthresh=100)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    most = max(score["episodes"] for score in selectors.values())
    axes.set(xlim=(-10, 1.5 * most), xlabel="episodes for an update", ylabel="right verdicts (%)")
    return to_svg(figure)


def _plot(points: Mapping[str, tuple[float, float]]) -> Figure:
    """Plots the selectors and their frontier. Later marks are smaller, so that equal scores all stay in sight."""
    figure, axes = new_figure()
    figure.set_figheight(3.8)
    for number, (name, point) in enumerate(points.items()):
        marker, colour = _MARKS[name]
        size = (16 if marker == "*" else 9) + 3 * list(points.values())[number + 1 :].count(point)
        axes.plot(*point, marker, color=colour, markersize=size, markeredgecolor="white", label=name, clip_on=False)
    axes.plot(*zip(*frontier(points), strict=True), "--", color=OLD, label="frontier", zorder=1)
    axes.grid(axis="y", color="#e8ebee")
    axes.set(ylim=(0, 103), axisbelow=True)
    return figure
