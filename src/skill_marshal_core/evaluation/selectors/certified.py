"""The `certified` selector: runs fresh pairs until its rule has a verdict. `docs/method.md` states its promise."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.evaluation.criteria.base import Criterion, Pairs
from skill_marshal_core.evaluation.criteria.success import NoLoss
from skill_marshal_core.evaluation.evidence import Comparison, Evidence, Judgement, describe, differences
from skill_marshal_core.evaluation.matchups import Case, Matchup, program_key
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.rule import Standing, attempt_alpha, criteria_for, weigh
from skill_marshal_core.evaluation.selectors.fixed_sample import fixed_probes, reported_only
from skill_marshal_core.evaluation.stream import StreamRuns
from skill_marshal_core.stats.sequential import MeanTest, Verdict, paired_test

FIRST_CHUNK = {"stock": 8, "native": 32, "warp": 512}
"""Seeds to run before the first look. The size changes the time taken, and never the verdict."""


class _Result(NamedTuple):
    """One matchup at the end, with the pairs that it read."""

    matchup: Matchup[Program]
    criteria: list[Criterion]
    standing: Standing
    pairs: Pairs


def judge_certified(case: Case, prober: Prober) -> Judgement:
    settings, proposal, earlier = case.settings, case.proposal, Evidence.model_validate(case.earlier)
    alpha = attempt_alpha(settings.alpha, proposal.attempt)
    atomic = [each for each in earlier.comparisons if each.probe == "atomic"]
    stored = [each for each in earlier.comparisons if each.probe == "composition"]
    evidence = Evidence(comparisons=atomic, alpha=alpha, stream=proposal.stream)
    if not stored:
        atomic, broken = fixed_probes(case, prober, "atomic")
        evidence = evidence.model_copy(update={"comparisons": reported_only(atomic)})
        if broken:
            return Judgement(verdict="reject", reason=broken, evidence=evidence)

    matchups = [matchup for matchup in case.matchups if matchup.probe == "composition"]
    runs, count = StreamRuns(case, prober, stored), max(len(matchups), len(stored))
    criteria = [
        criteria_for(settings, proposal.attempt, count, m.subject, m.candidate.task.rate, m.against == "anchor")
        for m in matchups
    ]
    programs = {program_key(program) for m in matchups for program in (m.reference, m.candidate)}
    prober.begin("certified test", (settings.max_pairs - runs.stored) * len(programs))
    verdict, results = _run_until_known(matchups, criteria, runs, settings.max_pairs)

    deciding, criterion = _deciding(verdict, results)
    comparisons = [_describe(each, runs) for each in sorted(results, key=lambda each: each is not deciding)]
    more = criterion.more_needed(deciding.pairs) if verdict == "inconclusive" else None
    better = _better_than_anchor(matchups, runs, paired_test(0.0, alpha, alpha))
    reason = f"{criterion.sentence(deciding.pairs, verdict)}; {comparisons[0].summary()}"
    if verdict == "inconclusive":
        reason += f"; {'no budget in sight' if more is None else f'about {more} more pairs'} would settle it"
    found = {"comparisons": comparisons + evidence.comparisons, "more_pairs": more, "better": better}
    return Judgement(verdict=verdict, reason=reason, evidence=evidence.model_copy(update=found))


def _run_until_known(
    matchups: list[Matchup[Program]], criteria: list[list[Criterion]], runs: StreamRuns, max_pairs: int
) -> tuple[Verdict, list[_Result]]:
    """Runs more pairs for the open matchups, until one rejects, all accept or the budget ends."""
    first, total = max(FIRST_CHUNK[runs.engine(matchup.candidate).name] for matchup in matchups), runs.stored
    while True:
        pairs = [runs.paired(matchup.reference, matchup.candidate) for matchup in matchups]
        verdict, standings = weigh(list(zip(criteria, pairs, strict=True)))
        if verdict != "inconclusive" or total >= max_pairs:
            read = [each.first(standing.pairs) for each, standing in zip(pairs, standings, strict=True)]
            return verdict, list(map(_Result, matchups, criteria, standings, read))
        total = min(total + first * min(max(total // (4 * first), 1), 16), max_pairs)
        for matchup, standing in zip(matchups, standings, strict=True):
            for program in (matchup.reference, matchup.candidate) if standing.verdict == "inconclusive" else ():
                runs.extend(program, total)


def _deciding(verdict: Verdict, results: list[_Result]) -> tuple[_Result, Criterion]:
    """The criterion that failed, else the open one that needs the most, else the comparison that took longest."""
    found = [
        (result, criterion, reading)
        for result in results
        for criterion, reading in zip(result.criteria, result.standing.readings, strict=True)
        if reading.verdict == verdict
    ]
    if verdict == "reject":
        return found[0][:2]
    if verdict == "inconclusive":
        return max(found, key=lambda each: each[1].more_needed(each[0].pairs) or math.inf)[:2]
    return max(found, key=lambda each: (each[1].uses_reference, each[2].pairs))[:2]


def _describe(result: _Result, runs: StreamRuns) -> Comparison:
    matchup, test = result.matchup, next(each.test for each in result.criteria if isinstance(each, NoLoss))
    engine = runs.engine(matchup.candidate).name
    return runs.with_stored(describe(matchup, engine, *result.pairs, test, result.standing.verdict))


def _better_than_anchor(
    matchups: list[Matchup[Program]], runs: StreamRuns, test: MeanTest
) -> dict[str, Literal["candidate", "incumbent"]]:
    """Looks for superiority in the episodes that were run anyway."""
    better: dict[str, Literal["candidate", "incumbent"]] = {}
    incumbents = {matchup.subject: matchup.reference for matchup in matchups if matchup.against == "incumbent"}
    # An anchor's matchup follows the incumbent's, and is left out where the two are the same.
    for subject, anchor in {matchup.subject: matchup for matchup in matchups}.items():
        if test.read(differences(*runs.paired(anchor.reference, anchor.candidate)))[0] == "accept":
            better[subject] = "candidate"
        elif test.read(differences(*runs.paired(anchor.reference, incumbents[subject])))[0] == "accept":
            better[subject] = "incumbent"
    return better
