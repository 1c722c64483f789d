"""Starts an attempt on a proposal: its number, its seeds, and the case that goes to the selector."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation import stream
from skill_marshal_core.evaluation.matchups import Case, Lineup, LoadedMatchups, Matchup
from skill_marshal_core.evaluation.selectors import SELECTORS
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.governance import states
from skill_marshal_core.governance.fit import refuse_unmeasured
from skill_marshal_core.governance.intake import Examined, Offer, already_live, check_change, examine, without_live
from skill_marshal_core.governance.late_atomic import nan_warning
from skill_marshal_core.governance.quarantine import refuse_quarantined
from skill_marshal_core.governance.validity import terms_of, why_outdated
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import IN_QUEUE, Proposal

Claim = Callable[[str], str | None]
"""Takes a composition's precomputed episodes for good, and gives their stream; None if it has none."""


def next_attempt(ledger: Ledger, proposal: Proposal, generation: int) -> Proposal:
    """`proposal` as the next attempt on its subjects, with seeds that nobody can have seen."""
    attempt = 1 + max(ledger.fact("attempts", subject) or 0 for subject in proposal.subjects)
    fresh = {"generation": generation, "attempt": attempt, "stream": stream.new_stream(), "streams": {}}
    return proposal.model_copy(update={**fresh, "engines": {}, "unread": (), "state": "probing"})


def _on_claimed_streams(proposal: Proposal, planned: list[Matchup[Lineup]], claim: Claim) -> Proposal:
    subjects = dict.fromkeys(each.subject for each in planned if each.probe == "composition")
    claimed = {subject: found for subject in subjects if (found := claim(subject))}
    first = claimed.pop(next(iter(claimed))) if claimed else proposal.stream
    return proposal.model_copy(update={"stream": first, "streams": claimed})


def open_case(library: Library, settings: Settings, proposal_id: str, claim: Claim | None = None) -> Case:
    """Starts an attempt, or goes on with the one that was interrupted or extended if that still counts."""
    ledger = library.ledger
    proposal, release = in_queue(ledger, proposal_id), ledger.head()
    terms = terms_of(settings, proposal)
    has_begun = proposal.state == "probing" or proposal.extended_to
    cause = why_outdated(library, settings, proposal) if has_begun else "it is new"
    if proposal.extended_to and cause:
        raise MarshalError(Code.WRONG_STATE, f"proposal {proposal.id} cannot be extended: {cause}")
    if not terms.may_activate(proposal.selector):
        proposal = proposal.model_copy(update={"dry_run": True})
    if not proposal.dry_run:
        refuse_quarantined(library, proposal)
        if cause and not (proposal := without_live(library, release, proposal, library.summary)).subjects:
            raise already_live()
    planned = check_change(library, library.objects, release, proposal, library.summary)
    if cause:
        proposal = next_attempt(ledger, proposal, release.generation)
        if SELECTORS[proposal.selector].spends_alpha and claim:
            proposal = _on_claimed_streams(proposal, planned, claim)
        if SELECTORS[proposal.selector].spends_alpha and not proposal.dry_run:
            for subject in proposal.subjects:
                ledger.set_fact("attempts", subject, (ledger.fact("attempts", subject) or 0) + 1)
    case = _case(
        ledger, library.objects, terms, proposal.model_copy(update={"generation": release.generation}), planned
    )
    return dataclasses.replace(case, proposal=states.advance(ledger, case.proposal, "probe"))


def dry_run_case(library: Library, settings: Settings, offer: Offer) -> Case:
    """The case that `offer` would make as the next attempt. It takes no lock and spends nothing."""
    return examined_case(library, settings, examine(library, settings, offer))


def examined_case(library: Library, settings: Settings, examined: Examined) -> Case:
    """As `dry_run_case`, for an offer that has been checked."""
    proposal = next_attempt(library.ledger, examined.proposal, library.active().generation)
    return _case(library.ledger, library.objects.with_unsaved(examined.files), settings, proposal, examined.matchups)


def note_engine(ledger: Ledger, proposal_id: str, task_id: str, engine: str) -> None:
    """Records the engine that an attempt uses for a task, so that it resumes on the same one."""
    proposal = in_queue(ledger, proposal_id)
    states.advance(ledger, proposal.model_copy(update={"engines": {**proposal.engines, task_id: engine}}), "probe")


def in_queue(ledger: Ledger, proposal_id: str) -> Proposal:
    proposal = ledger.proposal(proposal_id)
    if proposal is None or proposal.state not in IN_QUEUE:
        raise MarshalError(Code.WRONG_STATE, f"proposal {proposal_id} is not in the queue")
    return proposal


def latest_evidence(ledger: Ledger, proposal: Proposal) -> dict[str, Any]:
    """The evidence of an inconclusive proposal, as far as its extensions have taken it."""
    return [each for each in ledger.decisions(proposal_id=proposal.id) if each.verdict == "inconclusive"][-1].evidence


def _case(
    ledger: Ledger, objects: ObjectStore, terms: Settings, proposal: Proposal, planned: list[Matchup[Lineup]]
) -> Case:
    """The case, whose proposal notes what it is compared with. A resumed attempt may have fewer references by now."""
    kind = SELECTORS[proposal.selector]
    refuse_unmeasured(terms, kind.terms, [each.candidate.composition.task for each in planned])
    planned, unread = _without_lost_references(objects, planned) if kind.terms else (planned, set())
    known: dict[str, Any] = {"unread": tuple(sorted(unread.union(proposal.unread)))}
    known["anchors"] = {each.subject: each.generation for each in planned if each.against == "anchor"}
    if proposal.extended_to:
        kept = {name: value for name, value in proposal.judged_under.items() if name in kind.terms}
        terms = terms.model_copy(update={**kept, "max_pairs": proposal.extended_to})
    else:
        known["judged_under"] = terms.model_dump(mode="json", include=set(kind.terms))
    earlier = latest_evidence(ledger, proposal) if proposal.extended_to else {}
    matchups, gave_nan = LoadedMatchups(objects, planned), nan_warning(ledger, proposal)
    return Case(proposal.model_copy(update=known), terms, matchups, earlier, gave_nan=gave_nan)


def _without_lost_references(
    objects: ObjectStore, planned: list[Matchup[Lineup]]
) -> tuple[list[Matchup[Lineup]], set[str]]:
    """Puts the candidate in place of each reference that has lost a file, and returns the skills of those files.

    The minimum success rate and the limits can then still be tested, so that a lost file can be replaced.
    """
    own = {ecm_id for each in planned for ecm_id in each.candidate.ecms.values()}
    lost = objects.damaged({ecm_id for each in planned for ecm_id in each.reference.ecms.values()} - own)
    skills = {skill for each in planned for skill, ecm_id in each.reference.ecms.items() if ecm_id in lost}
    return [
        dataclasses.replace(each, reference=each.candidate) if lost.intersection(each.reference.ecms.values()) else each
        for each in planned
    ], skills
