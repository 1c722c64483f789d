"""Says in which phase, and why, episodes did not succeed."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum

from pydantic import BaseModel, ConfigDict

from skill_marshal_core.composition.phase import Phase
from skill_marshal_core.composition.spec import Composition


class Cause(IntEnum):
    """What ended an episode. A number above zero is that of one of `conditions_of`, counted from 1."""

    UNKNOWN = 0
    TIMED_OUT = -1
    HORIZON = -2
    OUT_OF_PHASES = -3
    NAN = -4
    ENDED = -5


class Failure(BaseModel):
    """The episodes that failed in one phase for one cause."""

    model_config = ConfigDict(frozen=True)

    phase: str
    cause: str
    count: int
    seeds: list[int]


def conditions_of(composition: Composition) -> list[tuple[int, bool, str]]:
    """For each condition, its phase's position, whether it is an invariant and no precondition, and its text."""
    return [
        (position, invariant, text)
        for position, phase in enumerate(composition.phases)
        for invariant, texts in ((False, phase.preconditions), (True, phase.invariants))
        for text in texts
    ]


def unmet(phase: Phase, invariant: bool, text: str) -> str:
    """What to say when a condition of `phase` does not hold."""
    return f"the {'invariant' if invariant else 'precondition'} '{_plain(text)}' of phase '{phase.name}' does not hold"


def describe_cause(composition: Composition, position: int, cause: int) -> tuple[Phase, str]:
    """The phase to blame and a sentence, for an episode that ended for `cause` with the phase at `position` acting."""
    if cause > 0:
        position, invariant, text = conditions_of(composition)[cause - 1]
        return composition.phases[position], unmet(composition.phases[position], invariant, text)
    phase = composition.phases[position % len(composition.phases)]
    awaited = f"'{_plain(phase.until)}' held" if phase.until else "the hand arrived"
    return phase, {
        Cause.UNKNOWN: "the goal was not achieved",
        Cause.TIMED_OUT: f"phase '{phase.name}' timed out: its {phase.budget} steps ran out before {awaited}",
        Cause.HORIZON: f"the horizon of {composition.task.horizon} steps came, and the goal was not achieved",
        Cause.OUT_OF_PHASES: "the last phase ended, and the goal was not achieved",
        Cause.NAN: f"the policy of '{phase.skill}' gave NaN" if phase.skill else "a formula of its move gave NaN",
        Cause.ENDED: "the environment ended the episode, and the goal was not achieved",
    }[Cause(cause)]


def gather(found: Iterable[tuple[str, str, list[int]]]) -> list[Failure]:
    """Joins the seeds that have the same phase and cause. The commonest failure comes first."""
    groups: dict[tuple[str, str], list[int]] = {}
    for phase, cause, seeds in found:
        groups.setdefault((phase, cause), []).extend(seeds)
    failures = (Failure(phase=key[0], cause=key[1], count=len(seeds), seeds=seeds) for key, seeds in groups.items())
    return sorted(failures, key=lambda each: -each.count)


def _plain(text: str) -> str:
    return " ".join(text.split())
