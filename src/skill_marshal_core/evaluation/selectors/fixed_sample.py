"""The five selectors of Qin et al., section 7.2 and Algorithm 1, which probe a fixed sample of seeds.

The paper has one skill and one composition. With more, every one must pass.
"""

from __future__ import annotations

from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from skill_marshal_core.evaluation.evidence import Comparison, Evidence, Judgement, broken_reason, describe
from skill_marshal_core.evaluation.matchups import Case
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.stats.sequential import paired_test

Counts = tuple[float, float, int]
"""One probe: the incumbent's successes, the candidate's, and the episodes of each."""


def within_tolerance(old: float, new: float, episodes: int, tau: float) -> bool:
    """Whether `new` successes are at most `tau` points below `old`, in exact arithmetic."""
    return 100 * (new - old) >= -Fraction(str(tau)) * episodes


def clears_margin(old: float, new: float, episodes: int, margin: float) -> bool:
    """Whether the two counts lie `margin` points apart or more, in exact arithmetic."""
    return 100 * abs(new - old) >= Fraction(str(margin)) * episodes


def falls_back(selector: str, atomic: Iterable[Counts], margin: float) -> bool:
    """Whether `selector` goes on to the composition probe after these atomic ones."""
    return selector == "full_reval" or (selector == "hybrid" and not all(clears_margin(*c, margin) for c in atomic))


def accepts_recorded(selector: str, atomic: Counts, composed: Counts, tau: float, margin: float) -> bool:
    """The verdict on an update of one skill in one composition, from probes that have been run."""
    if selector in ("naive", "freeze"):
        return selector == "naive"
    return within_tolerance(*(composed if falls_back(selector, [atomic], margin) else atomic), tau)


def fixed_probes(case: Case, prober: Prober, probe: str, episodes: int = 0) -> tuple[list[Comparison], str | None]:
    """The paper's probes of one kind on its fixed seeds, and the reason to reject a policy that gave NaN.

    With `episodes`, only that many of the seeds are run.
    """
    settings, chosen = case.settings, case.against_incumbent(probe)
    seeds = settings.first_seed + np.arange(episodes or settings.episodes)
    test = paired_test(settings.tau / 100, settings.alpha / 2, settings.alpha / 2)
    comparisons, broken = [], None
    prober.begin(f"{probe} probe", 2 * len(chosen) * len(seeds))
    for matchup in chosen:
        engine = prober.engine_for(matchup.candidate, len(seeds))
        old, new = (prober.run(engine, program, seeds) for program in (matchup.reference, matchup.candidate))
        passed = within_tolerance(old.successes, new.successes, len(seeds), settings.tau)
        comparisons.append(describe(matchup, engine.name, old, new, test, "accept" if passed else "reject"))
        broken = broken or broken_reason(matchup.title, new)
    return comparisons, broken


def reported_only(comparisons: list[Comparison]) -> list[Comparison]:
    return [comparison.model_copy(update={"verdict": ""}) for comparison in comparisons]


def judge_by_paper(case: Case, prober: Prober) -> Judgement:
    selector, settings = case.proposal.selector, case.settings
    if selector == "naive":
        return Judgement(verdict="accept", reason="naive accepts every update, with no probe")
    if selector == "freeze":
        return Judgement(verdict="reject", reason="freeze rejects every update, with no probe")

    atomic, broken = ([], None) if selector == "full_reval" else fixed_probes(case, prober, "atomic")
    counts = [(each.reference.successes, each.candidate.successes, len(each.seeds)) for each in atomic]
    edited = selector == "hybrid" and case.proposal.compositions
    if broken or not (edited or falls_back(selector, counts, settings.margin)):
        deciding, reported = atomic, []
    else:
        deciding, broken = fixed_probes(case, prober, "composition")
        reported = reported_only(atomic)

    deciding.sort(key=lambda comparison: comparison.difference)
    evidence, worst = Evidence(comparisons=deciding + reported), deciding[0]
    if broken:
        return Judgement(verdict="reject", reason=broken, evidence=evidence)
    if worst.verdict == "reject":
        reason = f"it shows a loss beyond the tolerance of {settings.tau:g} points; {worst.summary()}"
        return Judgement(verdict="reject", reason=reason, evidence=evidence)
    reason = f"it loses no more than the tolerance of {settings.tau:g} points; {worst.summary()}"
    return Judgement(verdict="accept", reason=reason, evidence=evidence)
