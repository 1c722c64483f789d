"""The selectors, which turn probes into a verdict. A new one is a function of a case and a prober, and a line here."""

from __future__ import annotations

from typing import NamedTuple

LIMITS = ("max_force", "max_speed", "max_duration", "max_slowdown")


class SelectorKind(NamedTuple):
    """What the rest of the product needs to know of a selector.

    Attributes:
        judge: Its function, as `module:name` within this package.
        terms: The settings that its verdict rests on. It probes nothing if there are none.
        spends_alpha: Whether each proposal counts as an attempt.
    """

    judge: str
    terms: tuple[str, ...] = ()
    spends_alpha: bool = False
    judges_edits: bool = True


_FIXED = ("tau", "episodes", "first_seed")

SELECTORS = {
    "certified": SelectorKind("certified:judge_certified", ("tau", "alpha", "min_success", *LIMITS), spends_alpha=True),
    "naive": SelectorKind("fixed_sample:judge_by_paper"),
    "freeze": SelectorKind("fixed_sample:judge_by_paper"),
    "atomic_only": SelectorKind("fixed_sample:judge_by_paper", _FIXED, judges_edits=False),
    "full_reval": SelectorKind("fixed_sample:judge_by_paper", _FIXED),
    "hybrid": SelectorKind("fixed_sample:judge_by_paper", (*_FIXED, "margin")),
}
