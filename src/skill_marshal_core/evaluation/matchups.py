"""Everything that a selector needs to judge a proposal, gathered so that it can cross to a worker."""

from __future__ import annotations

import functools
import secrets
from dataclasses import dataclass
from typing import Literal

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import Proposal, Release
from skill_marshal_core.schema import digest_of


@dataclass(frozen=True)
class Matchup:
    """The proposed release against a reference, on one composition or on one skill alone.

    Attributes:
        subject: The composition's name, or the skill's.
        generation: The release that the reference comes from.
    """

    probe: Literal["atomic", "composition"]
    subject: str
    against: Literal["incumbent", "anchor"]
    generation: int
    reference: Program
    candidate: Program


@dataclass(frozen=True)
class Case:
    proposal: Proposal
    settings: Settings
    matchups: list[Matchup]

    def against_incumbent(self, probe: str) -> list[Matchup]:
        return [matchup for matchup in self.matchups if matchup.probe == probe and matchup.against == "incumbent"]


def program_key(program: Program) -> str:
    """Equal for two programs that behave alike."""
    return digest_of([program.composition.id, {skill: ecm.id for skill, ecm in program.ecms.items()}])


def new_stream() -> str:
    return secrets.token_hex(16)


def next_attempt(ledger: Ledger, proposal: Proposal, generation: int) -> Proposal:
    """`proposal` as the next attempt on its subjects, with seeds that nobody can have seen."""
    spent = ledger.facts("attempts")
    attempt = 1 + max(spent.get(subject, 0) for subject in proposal.subjects)
    changes = {"state": "probing", "generation": generation, "attempt": attempt, "stream": new_stream()}
    return proposal.model_copy(update=changes)


def matchups(ledger: Ledger, objects: ObjectStore, release: Release, proposal: Proposal) -> list[Matchup]:
    """Each changed skill alone, and each deployed composition that the change touches.

    A skill that no deployed composition uses stands as a composition of its own.
    """
    objects, anchors = objects.remembering(), ledger.facts("anchors")
    proposed = release.followed_by(proposal.ecms, proposal.compositions)
    composition = functools.cache(objects.composition)
    deployed = {name: composition(object_id) for name, object_id in proposed.compositions.items()}
    touched = [n for n, c in deployed.items() if n in proposal.compositions or proposal.ecms.keys() & set(c.skills)]
    unused = [skill for skill in proposal.ecms if not any(skill in deployed[name].skills for name in touched)]

    def alone(skill: str, source: Release) -> Program:
        return objects.program(atomic(objects.task(source.tasks[source.ecms[skill].task]), skill), source)

    def deployment(name: str, source: Release) -> Program:
        return objects.program(composition(source.compositions[name]), source)

    found = [
        Matchup("atomic", skill, "incumbent", release.generation, alone(skill, release), alone(skill, proposed))
        for skill in proposal.ecms
    ]
    for subject, bind in [*((name, deployment) for name in touched), *((skill, alone) for skill in unused)]:
        incumbent, candidate = bind(subject, release), bind(subject, proposed)
        found.append(Matchup("composition", subject, "incumbent", release.generation, incumbent, candidate))
        generation = anchors[subject][-1]
        anchor = incumbent if generation == release.generation else bind(subject, ledger.release(generation))
        if program_key(anchor) != program_key(incumbent):
            found.append(Matchup("composition", subject, "anchor", generation, anchor, candidate))
    return found
