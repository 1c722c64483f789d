"""Scores every selector on fresh draws from the recorded episodes, whose rates stand as the truth.

A draw takes seeds with replacement and gives both arms the same ones, so it keeps the luck that a pair shares.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skill_marshal_core.evaluation.rule import certified_verdict
from skill_marshal_core.evaluation.selectors.fixed_sample import accepts_recorded, falls_back, within_tolerance
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.stats.sequential import Verdict
from skill_marshal_core.study.estimates import Json
from skill_marshal_core.study.outcomes import Outcomes, Update
from skill_marshal_core.study.selectors import SELECTORS, count_successes


class Trials(NamedTuple):
    """One update: its true rates, and each selector's verdict and the pairs of composed episodes read, by draw."""

    update: Update
    rates: tuple[float, float]
    harmful: bool
    results: dict[str, list[tuple[Verdict, int]]]


def resample(outcomes: Outcomes, update: Update, settings: Settings, draws: int) -> Trials:
    """Each draw is a first attempt. Its atomic and composition probes share their seeds, as the governor's do."""
    rng, size = np.random.default_rng(zlib.crc32(repr(update).encode())), settings.episodes
    alone, together = (outcomes.pooled(cells) for cells in (update.atomic, update.composed))
    results: dict[str, list[tuple[Verdict, int]]] = {name: [] for name in (*SELECTORS, "certified")}
    for _ in range(draws):
        picks = rng.random(size)
        sums = (arms[:, (picks * arms.shape[1]).astype(int)].sum(axis=1) for arms in (alone, together))
        atomic, composed = ((int(each[0]), int(each[-1]), size) for each in sums)
        for name, (selector, margin) in SELECTORS.items():
            accepted = accepts_recorded(selector, atomic, composed, settings.tau, margin)
            results[name].append(("accept" if accepted else "reject", size * falls_back(selector, [atomic], margin)))
        old, new = together[:, rng.integers(together.shape[1], size=settings.max_pairs)]
        results["certified"].append(certified_verdict([old], new, settings))
    before, after, episodes = count_successes(outcomes, update.composed)
    harmful = not within_tolerance(before, after, episodes, settings.tau)
    return Trials(update, (before / episodes, after / episodes), harmful, results)


def score_verdicts(results: Sequence[Sequence[tuple[Verdict, int]]], harmful: Sequence[bool]) -> Json:
    """From results by update and draw. Inconclusive is never right; `harmful_accepted` is None with no such update."""
    verdicts, bad = np.array([[verdict for verdict, _ in row] for row in results]), np.array(harmful)
    pairs = [used for row in results for _, used in row]
    return {
        "right": float((verdicts == np.where(bad, "reject", "accept")[:, None]).mean()),
        "inconclusive": float((verdicts == "inconclusive").mean()),
        "harmful_accepted": float((verdicts[bad] == "accept").mean()) if bad.any() else None,
        "harmless_rejected": None if bad.all() else float((verdicts[~bad] == "reject").mean()),
        "median_pairs": float(np.median(pairs)),
        "mean_pairs": float(np.mean(pairs)),
    }


def score_trials(trials: Sequence[Trials], settings: Settings) -> Json | None:
    """`episodes` is the mean spent on an update with nothing cached: both arms, of atomic probes too."""
    if not trials:
        return None
    harmful, scores = [each.harmful for each in trials], {}
    for name in trials[0].results:
        score = score_verdicts([each.results[name] for each in trials], harmful)
        atomic_pairs = 0 if name in ("naive", "freeze", "full_reval") else settings.episodes
        scores[name] = score | {"episodes": 2 * (atomic_pairs + score["mean_pairs"])}
    return {"updates": len(trials), "harmful": sum(harmful), "selectors": scores}


def list_trials(trials: Sequence[Trials]) -> list[Json]:
    """Each update's truth, and how often each selector accepts it."""
    return [
        {
            **each.update._asdict(),
            "rates": each.rates,
            "harmful": each.harmful,
            "accepted": {name: sum(v == "accept" for v, _ in row) / len(row) for name, row in each.results.items()},
        }
        for each in trials
    ]
