"""Seeded simulations of `certified`: its own rule, with coins in place of rollouts.

`python -m skill_marshal_core.bench.guarantee [OUTCOMES.csv]` prints the figures of `docs/method.md`.
"""

from __future__ import annotations

import itertools
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from skill_marshal_core.evaluation.criteria.base import Pairs
from skill_marshal_core.evaluation.criteria.cycle_time import CycleTime
from skill_marshal_core.evaluation.rule import certified_verdict, only_outcomes
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.stats.sequential import Verdict, compare
from skill_marshal_core.study.reader import read_outcomes
from skill_marshal_core.study.resampling import score_verdicts

SETTINGS = Settings()
TOLERANCE = SETTINGS.tau / 100
RATES = (0.2, 0.6, 0.9, 1.0)
SHARED_LUCK = (0.0, 0.5, 0.9)
"""The share of pairs whose two outcomes come from one draw. The rest are independent."""


def toss(rng: np.random.Generator, rates: Sequence[float], shared: float) -> np.ndarray:
    """Outcomes (arms, pairs) of arms with these success `rates`."""
    own = rng.random((len(rates), SETTINGS.max_pairs))
    luck = np.where(rng.random(SETTINGS.max_pairs) < shared, own[0], own)
    return (luck < np.array(rates)[:, None]).astype(np.int64)


def attempt(
    rng: np.random.Generator, references: Sequence[float], candidate: float, shared: float, number: int = 1
) -> tuple[Verdict, int]:
    """The verdict of one attempt on one composition, and the pairs that it read."""
    *olds, new = toss(rng, [*references, candidate], shared)
    return certified_verdict(olds, new, SETTINGS, number)


def false_accepts(rate: float, shared: float, runs: int) -> float:
    """How often `compare`, at the whole of alpha, accepts a candidate at the tolerance's edge."""
    rng = np.random.default_rng([1, round(100 * rate), round(100 * shared)])
    tosses = (toss(rng, [rate, rate - TOLERANCE], shared) for _ in range(runs))
    return sum(compare(old, new, TOLERANCE, SETTINGS.alpha).verdict == "accept" for old, new in tosses) / runs


def lucky_retries(rate: float, shared: float, runs: int) -> float:
    """How often any of twenty attempts at the edge is accepted."""
    rng = np.random.default_rng([2, round(100 * rate), round(100 * shared)])

    def wins() -> bool:
        return any(attempt(rng, [rate], rate - TOLERANCE, shared, number)[0] == "accept" for number in range(1, 21))

    return sum(wins() for _ in range(runs)) / runs


def ratchets(start: float, shared: float, runs: int) -> float:
    """How often twenty updates, each 3 points below the incumbent, end more than the tolerance below the start."""
    rng = np.random.default_rng([3, round(100 * start), round(100 * shared)])

    def final_rate() -> float:
        rate, number = start, 1
        for _ in range(20):
            verdict, _ = attempt(rng, sorted({start, rate}), rate - 0.03, shared, number)
            rate, number = (rate - 0.03, 1) if verdict == "accept" else (rate, number + 1)
        return rate

    return sum(final_rate() < start - TOLERANCE for _ in range(runs)) / runs


SLOWDOWN_CASES = ("steady", "scattered", "rare stalls")
"""How a success's length varies. With rare stalls, the candidate is quicker but for 3% of its episodes."""
_SLOWDOWN, _HORIZON = 10, 150


def slowdown_verdicts(case: str, share: float, runs: int) -> list[Verdict]:
    """What the cycle-time criterion says, at the whole of alpha, of candidates that use this `share` of its 10%."""
    settings, rng = Settings(max_slowdown=_SLOWDOWN), np.random.default_rng([5, SLOWDOWN_CASES.index(case)])
    criterion, mean = (
        CycleTime(settings, "", 1, settings.alpha, settings.alpha, _HORIZON),
        60 * (1 + share * _SLOWDOWN / 100),
    )

    def lengths(centre: float, stalls: float) -> np.ndarray:
        usual = (centre - stalls * _HORIZON) / (1 - stalls)
        spread = rng.uniform(-1, 1, settings.max_pairs) * (50 if case == "scattered" else 3)
        # Rounding at random keeps the mean.
        return np.where(rng.random(len(spread)) < stalls, _HORIZON, np.floor(usual + spread + rng.random(len(spread))))

    def verdict() -> Verdict:
        arms = zip(
            toss(rng, [0.9, 0.9], 0.0), (lengths(60, 0), lengths(mean, 0.03 * (case == "rare stalls"))), strict=True
        )
        return criterion.read(Pairs(*(only_outcomes(success, None, steps.tolist()) for success, steps in arms))).verdict

    return [verdict() for _ in range(runs)]


class Score(NamedTuple):
    """Shares of all verdicts, but `harmful_accepted` of the harmful updates. Inconclusive is never right."""

    updates: int
    right: float
    inconclusive: float
    harmful_accepted: float
    median_pairs: float


def published_updates(path: Path) -> list[tuple[float, float]]:
    """The success rates before and after each single-phase swap in an outcomes file."""
    return [
        (outcomes.rate(update.composed[0]), outcomes.rate(update.composed[1]))
        for outcomes in read_outcomes(path)
        for update in outcomes.updates
    ]


def score(updates: Sequence[tuple[float, float]], runs: int) -> Score:
    """Each update as a first attempt, with independent arms, which is the harder case."""
    rng = np.random.default_rng(4)
    results = [[attempt(rng, [old], new, 0.0) for _ in range(runs)] for old, new in updates]
    found = score_verdicts(results, [new < old - TOLERANCE for old, new in updates])
    return Score(len(updates), *(found[name] for name in Score._fields[1:]))


def main(arguments: list[str]) -> None:
    for rate, shared in itertools.product(RATES, SHARED_LUCK):
        print(f"rate {rate}, shared luck {shared}: {false_accepts(rate, shared, 500):.1%} false accepts", flush=True)
    for shared in SHARED_LUCK:
        retried, slid = lucky_retries(0.6, shared, 100), ratchets(0.9, shared, 100)
        print(f"shared luck {shared}: {retried:.1%} win by retrying, {slid:.1%} slide past the tolerance", flush=True)
    for case, share in itertools.product(SLOWDOWN_CASES, (1, 0)):
        found = Counter(slowdown_verdicts(case, share, 500))
        shares = f"{found['accept'] / 500:.1%} accepted, {found['reject'] / 500:.1%} rejected"
        print(f"cycle time, {case}, {share * _SLOWDOWN}% slower: {shares}", flush=True)
    for path in arguments:
        print(score(published_updates(Path(path)), 100))


if __name__ == "__main__":
    main(sys.argv[1:])
