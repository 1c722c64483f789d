"""What a verdict rests on, in a form that is stored with it."""

from __future__ import annotations

from typing import Literal

import numpy as np
from pydantic import Field

from skill_marshal_core.composition.failures import Failure, describe_cause, gather
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import Composition
from skill_marshal_core.evaluation.matchups import Lineup, Matchup, titled
from skill_marshal_core.library.records import Record
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.stats.sequential import MeanTest, Verdict
from skill_marshal_core.tasks.spec import Task


class Arm(Record):
    """One side of a comparison, with enough to run any of its episodes again.

    Attributes:
        outcomes: A 0 or 1 for each seed, in order.
        reached: How many episodes reached each phase.
        longest_success: In seconds.
        steps: The control steps of each episode. It and `failures` are empty in an earlier release's evidence.
    """

    composition: Composition
    ecms: dict[str, str]
    successes: int
    outcomes: str
    reached: dict[str, int]
    peak_force: float
    peak_speed: float
    longest_success: float
    steps: list[int] = Field(default_factory=list)
    failures: list[Failure] = Field(default_factory=list)

    @property
    def lineup(self) -> Lineup:
        return Lineup(self.composition, self.ecms)

    @property
    def rate(self) -> float:
        return self.successes / len(self.outcomes)


class Duration(Record):
    """How long successes took, in seconds, over the `pairs` in which both arms succeeded.

    Attributes:
        change: The candidate's mean less the `reference`'s.
        interval: Holds the true change, with the confidence of its comparison.
    """

    pairs: int
    reference: float
    change: float
    interval: tuple[float, float]

    def __str__(self) -> str:
        low, high = self.interval
        return (
            f"where both succeed it takes {self.change:+.2f} s ({self.change / self.reference:+.1%}, "
            f"interval {low:+.2f} to {high:+.2f} s)"
        )


class Comparison(Record):
    """Paired episodes of a reference and the candidate. Differences are fractions, candidate minus reference.

    Attributes:
        verdict: Empty for a probe that was only reported.
        confidence: The least probability that `interval` holds the true difference.
        lost: Seeds on which only the reference succeeded.
        gained: Seeds on which only the candidate did.
        scenario: Empty for the nominal task.
        duration: None if no seed had two successes.
    """

    probe: Literal["atomic", "composition"]
    subject: str
    against: Literal["incumbent", "anchor"]
    generation: int
    engine: str
    verdict: str
    seeds: list[int]
    reference: Arm
    candidate: Arm
    difference: float
    interval: tuple[float, float]
    confidence: float
    lost: list[int]
    gained: list[int]
    scenario: str = ""
    duration: Duration | None = None

    @property
    def title(self) -> str:
        return f"{self.subject} alone" if self.probe == "atomic" else titled(self.subject, self.scenario)

    def summary(self) -> str:
        """The rates and their difference, as part of a sentence."""
        low, high = (100 * end for end in self.interval)
        return (
            f"{self.title} succeeds in {self.candidate.successes} of {len(self.seeds)} paired episodes against the "
            f"{self.against}'s {self.reference.successes} ({100 * self.difference:+.1f} points, "
            f"interval {low:+.1f} to {high:+.1f}){f'; {self.duration}' if self.duration else ''}"
        )


class Evidence(Record):
    """The comparisons, the deciding one first, and the terms on which they were made.

    Attributes:
        alpha: What this attempt spent. 0 for the paper's selectors.
        more_pairs: When inconclusive, an estimate of the further pairs needed; None if none is in sight.
        streams: The stream of each composition whose seeds do not come from `stream`.
        better: For each subject, the release that was shown to beat its anchor.
        steps: Control steps simulated, cached probes aside.
        replaced: For each composition, the phases whose call was not made, since a stand-in replaced it.
    """

    comparisons: list[Comparison] = Field(default_factory=list)
    generation: int = 0
    attempt: int = 0
    alpha: float = 0.0
    stream: str = ""
    more_pairs: int | None = None
    better: dict[str, Literal["candidate", "incumbent"]] = Field(default_factory=dict)
    settings: dict[str, object] = Field(default_factory=dict)
    software: dict[str, str] = Field(default_factory=dict)
    steps: int = 0
    seconds: float = 0.0
    streams: dict[str, str] = Field(default_factory=dict)
    replaced: dict[str, list[str]] = Field(default_factory=dict)


class Judgement(Record):
    """A selector's answer. Its `reason` starts with the conclusion."""

    verdict: Verdict
    reason: str
    evidence: Evidence = Evidence()


def differences(reference: Episodes, candidate: Episodes) -> np.ndarray:
    return candidate.success.astype(np.int64) - reference.success


def both_succeed(reference: Episodes, candidate: Episodes) -> np.ndarray:
    """The numbers of the pairs that have two successes, of known length."""
    return np.flatnonzero(reference.success & candidate.success & (reference.steps > 0) & (candidate.steps > 0))


def describe(
    matchup: Matchup[Program], engine: str, reference: Episodes, candidate: Episodes, test: MeanTest, verdict: str
) -> Comparison:
    """The record of a matchup. `test` gives the interval."""
    paired = differences(reference, candidate)
    return Comparison(
        probe=matchup.probe,
        subject=matchup.subject,
        against=matchup.against,
        generation=matchup.generation,
        engine=engine,
        verdict=verdict,
        seeds=candidate.seeds.tolist(),
        reference=_arm(matchup.reference, reference),
        candidate=_arm(matchup.candidate, candidate),
        difference=float(paired.mean()),
        interval=test.interval(paired),
        confidence=1 - test.accept_alpha - test.reject_alpha,
        lost=candidate.seeds[paired < 0].tolist(),
        gained=candidate.seeds[paired > 0].tolist(),
        scenario=matchup.scenario,
        duration=_duration(matchup.candidate.task, reference, candidate, test),
    )


def broken_reason(subject: str, candidate: Episodes) -> str | None:
    """Why a candidate that gave NaN is rejected, if it did."""
    if not candidate.broken.any():
        return None
    return f"a policy gave NaN actions in {subject}, first on seed {candidate.seeds[candidate.broken][0]}"


def phases_reached(composition: Composition, episodes: Episodes) -> dict[str, int]:
    """How many episodes reached each phase."""
    return {
        phase.name: int((episodes.visited >> number & 1 if composition.jumps else episodes.phase >= number).sum())
        for number, phase in enumerate(composition.phases)
    }


def failures_of(composition: Composition, episodes: Episodes) -> list[Failure]:
    """The episodes that did not succeed, by phase and cause. Those of which only the outcome is known are left out."""
    failed, found = episodes[~episodes.success & (episodes.phase >= 0)], []
    endings = np.column_stack([failed.last_phase % len(composition.phases), failed.cause])
    for ending in np.unique(endings, axis=0):
        phase, cause = describe_cause(composition, *ending.tolist())
        found.append((phase.name, cause, failed.seeds[(endings == ending).all(axis=1)].tolist()))
    return gather(found)


def _duration(task: Task, reference: Episodes, candidate: Episodes, test: MeanTest) -> Duration | None:
    if not len(rows := both_succeed(reference, candidate)):
        return None
    old, changes = reference.steps[rows] / task.rate, (candidate.steps[rows] - reference.steps[rows]) / task.horizon
    (low, high), longest = test.interval(changes), task.horizon / task.rate
    return Duration(
        pairs=len(rows), reference=old.mean(), change=longest * changes.mean(), interval=(longest * low, longest * high)
    )


def _arm(program: Program, episodes: Episodes) -> Arm:
    return Arm(
        composition=program.composition,
        ecms={skill: ecm.id for skill, ecm in program.ecms.items()},
        successes=episodes.successes,
        outcomes="".join("01"[int(success)] for success in episodes.success),
        reached=phases_reached(program.composition, episodes),
        peak_force=float(episodes.peak_force.max()),
        peak_speed=float(episodes.peak_speed.max()),
        longest_success=float((episodes.steps * episodes.success).max() / program.task.rate),
        steps=episodes.steps.tolist(),
        failures=failures_of(program.composition, episodes),
    )
