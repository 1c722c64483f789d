"""Turns a selector's answer, or a failed probe, into a decision."""

from __future__ import annotations

from skill_marshal_core.errors import MarshalError
from skill_marshal_core.evaluation.evidence import Judgement
from skill_marshal_core.evaluation.matchups import Case
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.governance import states
from skill_marshal_core.governance.activation import concerns, go_live, noting
from skill_marshal_core.governance.anchors import follow_evidence
from skill_marshal_core.governance.attempts import in_queue
from skill_marshal_core.governance.changes import MAX_EXTENSION
from skill_marshal_core.governance.history import about
from skill_marshal_core.governance.intake import check_change
from skill_marshal_core.governance.late_atomic import note_if_short
from skill_marshal_core.governance.validity import lapse, terms_of, why_outdated
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import IN_QUEUE, Decision, Proposal

_USUAL_EXTENSION = 4096


def conclude(library: Library, settings: Settings, case: Case, judgement: Judgement) -> Decision | None:
    """Stores a verdict, and acts on it. None means that the attempt no longer counts, and is queued again."""
    ledger = library.ledger
    proposal, release = in_queue(ledger, case.proposal.id), ledger.head()
    if cause := why_outdated(library, settings, proposal):
        if proposal.extended_to:
            return lapse(library, proposal, cause)
        states.advance(ledger, proposal, "requeue")
        return None
    check_change(library, library.objects, release, proposal, library.summary)
    note_if_short(ledger, proposal, judgement.evidence, case.settings.episodes)
    decision = verdict_on(proposal, judgement)
    if proposal.extended_to:
        decision = decision.model_copy(update={"actor": ledger.decisions(1, proposal.id)[0].actor})
    if judgement.verdict != "reject" and (proposal.dry_run or judgement.verdict == "inconclusive"):
        decision = noting(decision, *concerns(library.objects, release, proposal, library.summary))
    if proposal.dry_run:
        allowed = terms_of(settings, proposal).may_activate(proposal.selector)
        note = "a dry run" if allowed else f"a dry run, since {proposal.selector} is not in allowed_selectors"
        return states.decide(ledger, proposal, "close", noting(decision, note))

    if not proposal.unread:
        decision = follow_evidence(ledger, proposal, decision, "incumbent", release.generation)
    if judgement.verdict == "accept":
        return go_live(library, settings, proposal, decision)
    if judgement.verdict == "reject":
        return states.decide(ledger, proposal, "close", decision)
    pairs = min(judgement.evidence.more_pairs or _USUAL_EXTENSION, MAX_EXTENSION)
    hint = f"the incumbent stays; 'skill-marshal extend {proposal.id} --pairs {pairs}' runs more pairs"
    return states.decide(ledger, proposal, "leave_open", noting(decision, hint))


def verdict_on(proposal: Proposal, judgement: Judgement) -> Decision:
    """The decision that holds a judgement. Its reason starts with the verdict."""
    evidence = {**judgement.evidence.model_dump(mode="json"), "proposer_reason": proposal.reason}
    evidence["own_settings"] = proposal.own_settings
    reason = f"{judgement.verdict}: {judgement.reason}"
    return about(
        proposal, kind=states.judgement_kind(proposal), verdict=judgement.verdict, reason=reason, evidence=evidence
    )


def record_mending(ledger: Ledger, proposal: Proposal, mended: list[str]) -> None:
    """Closes a queued proposal that only brought good copies of the live files of `mended`."""
    reason = f"the lost file of {', '.join(mended)} is mended; it is the live version, so nothing else changes"
    ecms = {skill: ecm for skill, ecm in ledger.head().ecms.items() if skill in mended}
    judgement = Judgement(verdict="accept", reason=reason)
    states.decide(ledger, proposal, "close", verdict_on(proposal.model_copy(update={"ecms": ecms}), judgement))


def abandon(ledger: Ledger, proposal_id: str, error: MarshalError) -> None:
    """Takes a proposal that could not be judged out of the queue, if it is still there. Its attempt stays spent.

    It is closed, unless it was being extended. Then it is inconclusive again.
    """
    proposal = ledger.proposal(proposal_id)
    if proposal is not None and proposal.state in IN_QUEUE:
        states.decide(
            ledger, proposal, "leave_open" if proposal.extended_to else "close", states.unjudged(proposal, error)
        )
