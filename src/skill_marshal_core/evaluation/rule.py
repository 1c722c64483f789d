"""The rule of `certified`: how paired episodes become a verdict. Probes, the study and the benchmark all call it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skill_marshal_core.evaluation.criteria import CRITERIA
from skill_marshal_core.evaluation.criteria.base import Criterion, Pairs, Reading
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.stats.sequential import Verdict


def attempt_alpha(alpha: float, attempt: int) -> float:
    """The share of `alpha` that the k-th attempt spends. The shares sum to `alpha`."""
    return alpha / (attempt * (attempt + 1))


def criteria_for(
    settings: Settings,
    attempt: int,
    count: int,
    subject: str = "",
    rate: float = 1,
    anchor: bool = False,
    horizon: int = 1,
) -> list[Criterion]:
    """The criteria of one of an attempt's `count` matchups.

    Accepting takes every criterion, so each may spend all of the attempt's alpha. Any one rejects, so the matchups
    share it for that. `anchor` marks any but the nominal one with the incumbent.
    """
    alpha = attempt_alpha(settings.alpha, attempt)
    kinds = [kind for kind in CRITERIA if kind.applies(settings) and (kind.uses_reference or not anchor)]
    return [kind(settings, subject, rate, alpha, alpha / count, horizon) for kind in kinds]


class Standing(NamedTuple):
    """Where one matchup stands: its verdict, the pairs that it has read, and what each criterion says of those."""

    verdict: Verdict
    pairs: int
    readings: list[Reading]


def weigh(matchups: Sequence[tuple[Sequence[Criterion], Pairs]]) -> tuple[Verdict, list[Standing]]:
    """The verdict so far, and where each matchup stands.

    A matchup reads its pairs in order until its criteria have all passed, and all stop at the first pair at which any
    fails. Pairs beyond that count for nothing, so the verdict does not depend on how many were run at a time.
    """
    standings = [_standing(criteria, pairs) for criteria, pairs in matchups]
    if failed_at := [standing.pairs for standing in standings if standing.verdict == "reject"]:
        return "reject", [_standing(criteria, pairs.first(min(failed_at))) for criteria, pairs in matchups]
    return "accept" if all(each.verdict == "accept" for each in standings) else "inconclusive", standings


def _standing(criteria: Sequence[Criterion], pairs: Pairs) -> Standing:
    readings = [criterion.read(pairs) for criterion in criteria]
    needed = max(reading.pairs for criterion, reading in zip(criteria, readings, strict=True) if not criterion.is_veto)
    end = min([needed, *(reading.pairs for reading in readings if reading.verdict == "reject")])
    if any(reading.pairs > end for reading in readings):
        readings = [criterion.read(pairs.first(end)) for criterion in criteria]
    verdicts = {reading.verdict for reading in readings}
    return Standing(
        "reject" if "reject" in verdicts else "accept" if verdicts == {"accept"} else "inconclusive", end, readings
    )


def certified_verdict(
    olds: Sequence[np.ndarray], new: np.ndarray, settings: Settings, attempt: int = 1
) -> tuple[Verdict, int]:
    """What the rule says of one composition, from each reference's outcomes and the candidate's; the pairs read."""
    candidate = only_outcomes(new)
    matchups = [
        (criteria_for(settings, attempt, len(olds), anchor=number > 0), Pairs(only_outcomes(old), candidate))
        for number, old in enumerate(olds)
    ]
    verdict, standings = weigh(matchups)
    return verdict, max(standing.pairs for standing in standings)


def only_outcomes(success: np.ndarray, seeds: np.ndarray | None = None, steps: Sequence[int] = ()) -> Episodes:
    """Episodes of which only the outcomes are known, and perhaps the `steps`. They reach no phase."""
    zeros = np.zeros(len(success), np.int64)
    seeds = np.arange(len(success)) if seeds is None else seeds
    lengths = np.array(steps, np.int64) if len(steps) else zeros
    return Episodes(seeds, success.astype(bool), zeros, lengths, zeros - 1, zeros, zeros, zeros.astype(bool))
