"""The `certified` selector. `docs/method.md` states its promise."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Literal

import numpy as np

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.evaluation.evidence import Evidence, Judgement, broken_reason, describe, differences
from skill_marshal_core.evaluation.matchups import Case, Matchup, program_key
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.selectors.fixed_sample import fixed_probes, reported_only
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.sim.engine import Engine
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.stats.sequential import MeanTest, Verdict, paired_test

FIRST_CHUNK = {"stock": 8, "native": 32, "warp": 512}
"""Seeds to run before the first look. The size changes the time taken, and never the test."""


def attempt_alpha(alpha: float, attempt: int) -> float:
    """The share of `alpha` that the k-th attempt spends. The shares sum to `alpha`."""
    return alpha / (attempt * (attempt + 1))


def attempt_tests(settings: Settings, attempt: int, count: int) -> tuple[MeanTest, MeanTest]:
    """The paired test and the test of the minimum success rate, for an attempt with `count` comparisons.

    Accepting takes every test, so each may spend all of the attempt's alpha. Any one rejects, so
    the comparisons share it for that.
    """
    alpha = attempt_alpha(settings.alpha, attempt)
    alphas = alpha, alpha / count
    return paired_test(settings.tau / 100, *alphas), MeanTest(0, settings.min_success / 100, *alphas)


def stream_seeds(stream: str, start: int, stop: int) -> np.ndarray:
    """Independent seeds from 2^52 to 2^53, which any JSON reader holds exactly."""
    digests = (hashlib.sha256(f"{stream}:{number}".encode()).hexdigest() for number in range(start, stop))
    return np.array([2**52 + int(text[:13], 16) for text in digests], np.int64)


class _Runs:
    """Each program's episodes so far, along one stream of seeds."""

    def __init__(self, case: Case, prober: Prober, matchups: list[Matchup]) -> None:
        self._prober, self._stream = prober, case.proposal.stream
        tasks = {matchup.candidate.task.id: matchup.candidate.task for matchup in matchups}
        self.engines = {
            key: prober.engine_for(task, case.settings.max_pairs, self._stream) for key, task in tasks.items()
        }
        self._episodes: dict[str, Episodes] = {}

    def engine(self, program: Program) -> Engine:
        return self.engines[program.task.id]

    def extend(self, program: Program, total: int) -> None:
        key = program_key(program)
        before = [self._episodes[key]] if key in self._episodes else []
        if (done := sum(map(len, before))) < total:
            more = self._prober.run(self.engine(program), program, stream_seeds(self._stream, done, total))
            self._episodes[key] = Episodes.join([*before, more])

    def __getitem__(self, program: Program) -> Episodes:
        return self._episodes[program_key(program)]


@dataclass
class _Hurdle:
    """One test that the candidate must pass: against a reference, or against the minimum success rate."""

    matchup: Matchup
    test: MeanTest
    is_floor: bool
    verdict: Verdict = "inconclusive"
    used: int = 0

    @property
    def programs(self) -> list[Program]:
        return [self.matchup.reference, self.matchup.candidate]

    def values(self, runs: _Runs) -> np.ndarray:
        old, new = _paired(runs, *self.programs)
        return new.success.astype(np.int64) if self.is_floor else differences(old, new)


def judge_certified(case: Case, prober: Prober) -> Judgement:
    settings, proposal = case.settings, case.proposal
    alpha = attempt_alpha(settings.alpha, proposal.attempt)
    atomic, broken = fixed_probes(case, prober, "atomic")
    terms = Evidence(comparisons=reported_only(atomic), alpha=alpha, stream=proposal.stream)
    if broken:
        return Judgement(verdict="reject", reason=broken, evidence=terms)

    matchups = [matchup for matchup in case.matchups if matchup.probe == "composition"]
    floors = case.against_incumbent("composition")
    paired, floor = attempt_tests(settings, proposal.attempt, len(matchups))
    hurdles = [_Hurdle(m, paired, False) for m in matchups] + [_Hurdle(m, floor, True) for m in floors]
    runs = _Runs(case, prober, matchups)
    prober.begin("certified test", settings.max_pairs * len({program_key(p) for h in hurdles for p in h.programs}))
    breach = _run_until_known(hurdles, runs, settings)

    deciding = _deciding(hurdles, runs)
    comparisons = []
    for hurdle in sorted(hurdles[: len(matchups)], key=lambda each: each.matchup is not deciding.matchup):
        pairs = deciding.used if hurdle.matchup is deciding.matchup else hurdle.used
        old, new = (episodes[:pairs] for episodes in _paired(runs, *hurdle.programs))
        engine = runs.engine(hurdle.matchup.candidate).name
        comparisons.append(describe(hurdle.matchup, engine, old, new, paired, hurdle.verdict))
    verdict = "reject" if breach else deciding.verdict
    more = deciding.test.more_needed(deciding.values(runs)) if verdict == "inconclusive" else None
    better = _better_than_anchor(matchups, runs, paired_test(0.0, alpha, alpha))
    evidence = terms.model_copy(
        update={"comparisons": comparisons + terms.comparisons, "more_pairs": more, "better": better}
    )
    return Judgement(verdict=verdict, reason=breach or _reason(deciding, evidence, settings), evidence=evidence)


def _paired(runs: _Runs, reference: Program, candidate: Program) -> tuple[Episodes, Episodes]:
    count = min(len(runs[reference]), len(runs[candidate]))
    return runs[reference][:count], runs[candidate][:count]


def _run_until_known(hurdles: list[_Hurdle], runs: _Runs, settings: Settings) -> str | None:
    """Feeds the open tests until one rejects, all accept or the budget ends. Returns any limit's breach."""
    first = max(FIRST_CHUNK[engine.name] for engine in runs.engines.values())
    total = 0
    while total < settings.max_pairs and (still_open := [h for h in hurdles if h.verdict == "inconclusive"]):
        total = min(total + first * min(max(total // (4 * first), 1), 16), settings.max_pairs)
        for hurdle in still_open:
            for program in hurdle.programs:
                runs.extend(program, total)
            hurdle.verdict, hurdle.used = hurdle.test.read(hurdle.values(runs))
        for hurdle in still_open:
            if breach := _breach(hurdle.matchup, runs[hurdle.matchup.candidate], settings):
                return breach
        if any(hurdle.verdict == "reject" for hurdle in hurdles):
            break
    return None


def _breach(matchup: Matchup, episodes: Episodes, settings: Settings) -> str | None:
    """One episode past a limit is enough to reject."""
    durations = episodes.steps * episodes.success / matchup.candidate.task.rate
    for what, unit, values, limit in (
        ("a contact force", "N", episodes.peak_force, settings.max_force),
        ("a hand speed", "m/s", episodes.peak_speed, settings.max_speed),
        ("a duration", "s", durations, settings.max_duration),
    ):
        if limit and values.max() > limit:
            seed = episodes.seeds[values.argmax()]
            peak = f"{what} of {values.max():.4g} {unit}"
            return f"{matchup.subject} reaches {peak} on seed {seed}, over the limit of {limit:g} {unit}"
    return broken_reason(matchup.subject, episodes)


def _deciding(hurdles: list[_Hurdle], runs: _Runs) -> _Hurdle:
    """The first to reject, else the open one that needs the most, else the comparison that took longest."""
    if rejected := [hurdle for hurdle in hurdles if hurdle.verdict == "reject"]:
        return min(rejected, key=lambda hurdle: (hurdle.is_floor, hurdle.used))
    if still_open := [hurdle for hurdle in hurdles if hurdle.verdict == "inconclusive"]:
        return max(still_open, key=lambda hurdle: hurdle.test.more_needed(hurdle.values(runs)) or np.inf)
    return max(hurdles, key=lambda hurdle: (not hurdle.is_floor, hurdle.used))


def _better_than_anchor(
    matchups: list[Matchup], runs: _Runs, test: MeanTest
) -> dict[str, Literal["candidate", "incumbent"]]:
    """Looks for superiority in the episodes that were run anyway."""
    better: dict[str, Literal["candidate", "incumbent"]] = {}
    incumbents = {matchup.subject: matchup.reference for matchup in matchups if matchup.against == "incumbent"}
    # An anchor's matchup follows the incumbent's, and is left out where the two are the same.
    for subject, anchor in {matchup.subject: matchup for matchup in matchups}.items():
        if test.read(differences(*_paired(runs, anchor.reference, anchor.candidate)))[0] == "accept":
            better[subject] = "candidate"
        elif test.read(differences(*_paired(runs, anchor.reference, incumbents[subject])))[0] == "accept":
            better[subject] = "incumbent"
    return better


def _reason(deciding: _Hurdle, evidence: Evidence, settings: Settings) -> str:
    summary = evidence.comparisons[0].summary()
    bar = f"the minimum success rate of {settings.min_success:g}%"
    if not deciding.is_floor:
        bar = f"the tolerance of {settings.tau:g} points"
    if deciding.verdict == "accept":
        return f"{summary}, which rules out a loss beyond {bar} at alpha {evidence.alpha:.3g}"
    if deciding.verdict == "reject":
        return f"{summary}, which shows {'it to be under' if deciding.is_floor else 'a loss beyond'} {bar}"
    outlook = "no budget in sight" if evidence.more_pairs is None else f"about {evidence.more_pairs} more pairs"
    return f"{summary}, too close to {bar} to call, so the incumbent stays; {outlook} would settle it"
