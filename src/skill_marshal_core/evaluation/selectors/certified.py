"""The `certified` selector: runs fresh pairs until its rule has a verdict. `docs/method.md` states its promise."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.evaluation.attempt_runs import AttemptRuns
from skill_marshal_core.evaluation.criteria.base import Criterion, Pairs
from skill_marshal_core.evaluation.criteria.success import NoLoss
from skill_marshal_core.evaluation.evidence import Comparison, Evidence, Judgement, describe, differences
from skill_marshal_core.evaluation.interim import Interim
from skill_marshal_core.evaluation.matchups import Case, Matchup, program_key
from skill_marshal_core.evaluation.pacing import LARGEST_CHUNK, Outlook, imagined, next_chunk, outlook, with_spare
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.rule import Standing, attempt_alpha, criteria_for, weigh
from skill_marshal_core.evaluation.selectors.fixed_sample import fixed_probes, reported_only
from skill_marshal_core.stats.sequential import MeanTest, Verdict, paired_test


class _Result(NamedTuple):
    """One matchup, with the pairs that it has read."""

    matchup: Matchup[Program]
    criteria: list[Criterion]
    standing: Standing
    pairs: Pairs

    @property
    def test(self) -> MeanTest:
        """The test of the difference in success."""
        return next(each.test for each in self.criteria if isinstance(each, NoLoss))


def judge_certified(case: Case, prober: Prober) -> Judgement:
    settings, proposal, earlier = case.settings, case.proposal, Evidence.model_validate(case.earlier)
    alpha = attempt_alpha(settings.alpha, proposal.attempt)
    atomic = [each for each in earlier.comparisons if each.probe == "atomic"]
    stored = [each for each in earlier.comparisons if each.probe == "composition"]
    evidence = Evidence(comparisons=atomic, alpha=alpha, stream=proposal.stream, streams=proposal.streams)
    broken = None
    if not stored:
        atomic, broken = fixed_probes(case, prober, "atomic", settings.atomic_pairs)
        evidence = evidence.model_copy(update={"comparisons": reported_only(atomic)})
    if broken := broken or case.gave_nan:
        evidence = evidence.model_copy(update={"comparisons": stored + evidence.comparisons})
        return Judgement(verdict="reject", reason=broken, evidence=evidence)

    matchups = [matchup for matchup in case.matchups if matchup.probe == "composition"]
    runs, count = AttemptRuns(case, matchups, prober, stored), max(len(matchups), len(stored))
    criteria = [
        criteria_for(
            settings,
            proposal.attempt,
            count,
            m.title,
            task.rate,
            m.against == "anchor" or bool(m.scenario),
            task.horizon,
        )
        for m, task in ((each, each.candidate.task) for each in matchups)
    ]
    programs = {program_key(program) for m in matchups for program in (m.reference, m.candidate)}
    prober.begin("certified test", (settings.max_pairs - runs.stored) * len(programs))
    verdict, results = _run_until_known(matchups, criteria, runs, settings.max_pairs, prober.on_interim)

    deciding, criterion = _deciding(verdict, results)
    comparisons = [_describe(each, runs) for each in sorted(results, key=lambda each: each is not deciding)]
    more = criterion.more_needed(deciding.pairs) if verdict == "inconclusive" else None
    most = settings.max_pairs if verdict == "accept" else 0
    better = _better_than_anchor(
        [each for each in results if not each.matchup.scenario], runs, paired_test(0.0, alpha, alpha), most
    )
    reason = f"{criterion.sentence(deciding.pairs, verdict)}; {comparisons[0].summary()}"
    if verdict == "inconclusive":
        reason += f"; {'no budget in sight' if more is None else f'about {more} more pairs'} would settle it"
    found = {"comparisons": comparisons + evidence.comparisons, "more_pairs": more, "better": better}
    return Judgement(verdict=verdict, reason=reason, evidence=evidence.model_copy(update=found))


def _run_until_known(
    matchups: list[Matchup[Program]],
    criteria: list[list[Criterion]],
    runs: AttemptRuns,
    max_pairs: int,
    on_interim: Callable[[Interim], None],
) -> tuple[Verdict, list[_Result]]:
    """Runs more pairs for the open matchups, until one rejects, all accept or the budget ends."""
    engine = max((runs.engine(each.candidate).name for each in matchups), key=LARGEST_CHUNK.__getitem__)
    total = runs.stored
    while True:
        pairs = [runs.paired(matchup.title, matchup.reference, matchup.candidate) for matchup in matchups]
        verdict, standings = weigh(list(zip(criteria, pairs, strict=True)))
        read = [each.first(standing.pairs) for each, standing in zip(pairs, standings, strict=True)]
        results = list(map(_Result, matchups, criteria, standings, read))
        if verdict != "inconclusive" or total >= max_pairs:
            return verdict, results
        going = [each for each in results if each.standing.verdict == "inconclusive"]
        outlooks = [_outlook(each, runs, max_pairs - total) for each in going]
        if total:
            on_interim(max(map(_interim, going, outlooks), key=lambda each: each.more_pairs))
        total = min(total + next_chunk(engine, total, outlooks), max_pairs)
        runs.extend([each.matchup for each in going], total)


def _outlook(result: _Result, runs: AttemptRuns, budget: int) -> Outlook:
    matchup = result.matchup
    reference, candidate = runs.known(matchup.title, matchup.reference, matchup.candidate)
    return outlook(result.criteria, reference, candidate, len(result.pairs.candidate), budget)


def _interim(result: _Result, ahead: Outlook) -> Interim:
    return Interim(
        subject=result.matchup.title,
        against=result.matchup.against,
        pairs=len(result.pairs.candidate),
        reference=result.pairs.reference.successes,
        candidate=result.pairs.candidate.successes,
        interval=result.test.interval(differences(*result.pairs)),
        more_pairs=ahead.expected,
    )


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


def _describe(result: _Result, runs: AttemptRuns) -> Comparison:
    engine = runs.engine(result.matchup.candidate).name
    return runs.with_stored(describe(result.matchup, engine, *result.pairs, result.test, result.standing.verdict))


def _better_than_anchor(
    results: list[_Result], runs: AttemptRuns, test: MeanTest, max_pairs: int
) -> dict[str, Literal["candidate", "incumbent"]]:
    """Looks for superiority in the episodes at hand. For the candidate it may run a few more, up to `max_pairs`."""
    better: dict[str, Literal["candidate", "incumbent"]] = {}
    incumbents = {m.subject: m.reference for m, *_ in results if m.against == "incumbent"}
    # An anchor's matchup follows the incumbent's, and is left out where the two are the same.
    for subject, anchor in {each.matchup.subject: each for each in results}.items():
        gains = differences(*anchor.pairs)
        spare = max(min(with_spare(len(gains)), max_pairs) - len(gains), 0)
        in_sight = gains.sum() > 0 and (test.more_needed(gains) or 0) <= 2 * spare
        if _shows_better(anchor.matchup, runs, test, len(gains) + (spare if in_sight else 0)):
            better[subject] = "candidate"
        elif (
            test.read(differences(*runs.paired(subject, anchor.matchup.reference, incumbents[subject])))[0] == "accept"
        ):
            better[subject] = "incumbent"
    return better


def _shows_better(matchup: Matchup[Program], runs: AttemptRuns, test: MeanTest, limit: int) -> bool:
    """Whether `test` accepts within `limit` pairs. It runs only those that could still make it."""
    while True:
        reference, candidate = runs.known(matchup.title, matchup.reference, matchup.candidate)
        verdict, soonest = test.read(differences(*imagined(reference, candidate, limit, wins=True)))
        if verdict != "accept" or soonest <= min(len(reference), len(candidate)):
            return verdict == "accept"
        runs.extend([matchup], soonest)
