"""Works out what a proposal must be compared with, and gathers it so that it can cross to a worker."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Literal, TypeVar

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import Composition, atomic
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.evaluation.pool import Pool
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import Proposal, Release
from skill_marshal_core.schema import digest_of, validate
from skill_marshal_core.tasks.spec import Task


@dataclass(frozen=True)
class Lineup:
    """A composition and the id of the ECM for each of its skills: a `Program` whose files have not been opened."""

    composition: Composition
    ecms: dict[str, str]

    @classmethod
    def of(cls, composition: Composition, release: Release) -> Lineup:
        if missing := [skill for skill in composition.skills if skill not in release.ecms]:
            cause = unknown("skill", missing[0], release.ecms)
            raise MarshalError(Code.UNKNOWN_SKILL, f"composition '{composition.name}' uses an {cause}")
        return cls(composition, {skill: release.ecms[skill].id for skill in composition.skills})

    @functools.cached_property
    def key(self) -> str:
        """Equal for two lineups with the same composition, task and ECMs."""
        return digest_of([self.composition.id, self.ecms])

    def load(self, objects: ObjectStore) -> Program:
        return Program(self.composition, {skill: objects.ecm(ecm_id) for skill, ecm_id in self.ecms.items()})


Side = TypeVar("Side", Lineup, Program)


@dataclass(frozen=True)
class Matchup(Generic[Side]):
    """The proposed release against a reference, on one composition or on one skill alone.

    Attributes:
        subject: The composition's name, or the skill's.
        generation: The release that the reference comes from.
        scenario: The name of the one that both sides run under. It is empty for the nominal task.
    """

    probe: Literal["atomic", "composition"]
    subject: str
    against: Literal["incumbent", "anchor"]
    generation: int
    reference: Side
    candidate: Side
    scenario: str = ""

    @property
    def title(self) -> str:
        return titled(self.subject, self.scenario)


def titled(subject: str, scenario: str) -> str:
    return f"{subject} in the scenario '{scenario}'" if scenario else subject


class LoadedMatchups(Sequence[Matchup[Program]]):
    """Matchups whose files are opened when they are first looked at, which the governor leaves to its worker."""

    def __init__(self, objects: ObjectStore, planned: Sequence[Matchup[Lineup]]) -> None:
        self._objects, self._planned = objects, planned

    @functools.cached_property
    def _loaded(self) -> list[Matchup[Program]]:
        objects = self._objects.remembering()
        return [
            Matchup(
                m.probe,
                m.subject,
                m.against,
                m.generation,
                m.reference.load(objects),
                m.candidate.load(objects),
                m.scenario,
            )
            for m in self._planned
        ]

    def __getitem__(self, index: Any) -> Any:
        return self._loaded[index]

    def __len__(self) -> int:
        return len(self._planned)

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedMatchups, (self._objects, self._planned)


@dataclass(frozen=True)
class Case:
    """Everything that a selector needs to judge a proposal.

    Attributes:
        earlier: For an extension, the evidence that it goes on from.
        pools: The precomputed references that its attempt has claimed, by composition.
        gave_nan: The warning, if a candidate has given NaN in an atomic probe that was finished after a verdict.
    """

    proposal: Proposal
    settings: Settings
    matchups: Sequence[Matchup[Program]]
    earlier: dict[str, Any] = field(default_factory=dict)
    pools: Mapping[str, Pool] = field(default_factory=dict)
    gave_nan: str | None = None

    def against_incumbent(self, probe: str) -> list[Matchup[Program]]:
        return [matchup for matchup in self.matchups if matchup.probe == probe and matchup.against == "incumbent"]


def program_key(program: Program) -> str:
    """A key that is equal for two programs with the same composition, task and ECMs."""
    return Lineup(program.composition, {skill: ecm.id for skill, ecm in program.ecms.items()}).key


def with_task(composition: Composition, task: Task) -> Composition:
    """`composition` on another task. It raises if a predicate reads a feature that this one lacks."""
    if composition.task == task:
        return composition
    return validate(Composition, {**dict(composition), "task": task}, f"composition '{composition.name}'")


def lineup(objects: ObjectStore, subject: str, release: Release, source: Release | None = None) -> Lineup:
    """How `release` runs a deployed composition, or a skill alone on its home task.

    With a `source`, the phases and ECMs are that release's, and only the task is that of `release`. It has no
    scenarios.
    """
    source = source or release
    if subject in release.compositions:
        task = objects.composition(release.compositions[subject]).task
        return Lineup.of(with_task(objects.composition(source.compositions[subject]).under({}), task), source)
    return Lineup.of(atomic(objects.task(release.tasks[release.ecms[subject].task]), subject), source)


def subjects_using(objects: ObjectStore, release: Release, names: Sequence[str]) -> list[str]:
    """The deployed compositions that are, or use, one of `names`; and then the skills among them that none uses."""
    skills = {name: objects.composition(each).skills for name, each in release.compositions.items()}
    touched = [name for name, used in skills.items() if name in names or set(used) & set(names)]
    used = {skill for name in touched for skill in skills[name]}
    return touched + [name for name in names if name in release.ecms and name not in used]


def plan_matchups(
    ledger: Ledger, objects: ObjectStore, release: Release, proposal: Proposal, anchors: Mapping[str, int]
) -> list[Matchup[Lineup]]:
    """Each changed skill alone, and each deployed composition that the change touches. It opens no ECM.

    A skill that no deployed composition uses stands as a composition of its own. A subject that `anchors` leaves out
    is compared with the incumbent only. A composition's matchups recur in each scenario, old or new.
    """
    proposed = release.followed_by(proposal.ecms, proposal.compositions)

    def against_incumbent(probe: Literal["atomic", "composition"], subject: str) -> Matchup[Lineup]:
        sides = lineup(objects, subject, release), lineup(objects, subject, proposed)
        return Matchup(probe, subject, "incumbent", release.generation, *sides)

    def composed(subject: str) -> Iterator[Matchup[Lineup]]:
        yield (first := against_incumbent("composition", subject))
        if (generation := anchors.get(subject, release.generation)) != release.generation:
            anchor = lineup(objects, subject, release, ledger.release(generation))
            if anchor.key != first.reference.key:
                yield Matchup("composition", subject, "anchor", generation, anchor, first.candidate)

    subjects = subjects_using(objects, proposed, [*proposal.ecms, *proposal.compositions])
    planned = [against_incumbent("atomic", skill) for skill in proposal.ecms]
    for subject in subjects:
        planned += (nominal := list(composed(subject)))
        if subject in release.compositions:
            old, new = (objects.composition(each.compositions[subject]) for each in (release, proposed))
            planned += [_under(each, *scenario) for scenario in _scenarios(old, new).items() for each in nominal]
    return planned


def _scenarios(old: Composition, new: Composition) -> dict[str, Task]:
    """The task of each scenario of either. One that is the nominal task, or the same as an earlier one, is left out."""
    named = [(name, new.under(keys).task) for name, keys in new.scenarios.items()]
    named += [
        (f"{name}, as it was" if name in new.scenarios else name, old.under(keys).task)
        for name, keys in old.scenarios.items()
    ]
    first = {task.id: (name, task) for name, task in reversed(named) if task != new.task}
    return dict(reversed(first.values()))


def _under(nominal: Matchup[Lineup], scenario: str, task: Task) -> Matchup[Lineup]:
    reference, candidate = (
        Lineup(with_task(side.composition, task), side.ecms) for side in (nominal.reference, nominal.candidate)
    )
    return replace(nominal, reference=reference, candidate=candidate, scenario=scenario)
