"""The plots of one comparison, as SVG to put inside a page."""

from __future__ import annotations

import io

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from skill_marshal_core.evaluation.evidence import Comparison
from skill_marshal_core.stats.sequential import paired_test

OLD, NEW, LIMIT = "#8a94a0", "#1f6fb2", "#b3261e"
_POINTS = 60


def difference_plot(comparison: Comparison, tau: float) -> str:
    """An SVG plot of the difference in success and its interval as the pairs came in. `tau` is in points."""
    old, new = (np.array(list(arm.outcomes), int) for arm in (comparison.reference, comparison.candidate))
    paired, alpha = new - old, (1 - comparison.confidence) / 2
    counts = np.unique(np.linspace(1, len(paired), _POINTS).round().astype(int))
    low, high = 100 * np.array([paired_test(0, alpha, alpha).interval(paired[:count]) for count in counts]).T
    figure, axes = new_figure()
    axes.fill_between(
        counts, low, high, color=NEW, alpha=0.18, linewidth=0, label=f"{comparison.confidence:.1%} interval"
    )
    axes.plot(counts, [100 * paired[:count].mean() for count in counts], color=NEW, label="difference")
    axes.axhline(-tau, color=LIMIT, linestyle="--", label="tolerance")
    margin = max(high[-1] - low[-1], 10)
    axes.set_ylim(max(min(low[-1], -tau) - margin, -102), min(max(high[-1], -tau) + margin, 102))
    axes.set(xlabel="pairs read", ylabel=f"candidate minus {comparison.against} (points)")
    return to_svg(figure)


def phase_plot(comparison: Comparison) -> str:
    """An SVG bar chart of how many episodes reached each phase, and how many succeeded."""
    arms = {comparison.against: (comparison.reference, OLD), "candidate": (comparison.candidate, NEW)}
    names = list({**comparison.reference.reached, **comparison.candidate.reached})
    figure, axes = new_figure()
    for side, (label, (arm, colour)) in enumerate(arms.items()):
        counts = [*(arm.reached.get(name, 0) for name in names), arm.successes]
        axes.bar_label(axes.bar(np.arange(len(counts)) + 0.4 * side - 0.2, counts, 0.38, color=colour, label=label))
    axes.set_xticks(range(len(names) + 1), [*names, "succeeded"])
    axes.set(ylabel="episodes")
    axes.margins(y=0.1)
    return to_svg(figure)


def new_figure() -> tuple[Figure, matplotlib.axes.Axes]:
    figure = Figure(figsize=(4.8, 3.2), layout="constrained")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def to_svg(figure: Figure) -> str:
    """Adds the legend to a figure, and returns it as an `<svg>` element."""
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    stream = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    text = stream.getvalue()
    return text[text.index("<svg") :]
