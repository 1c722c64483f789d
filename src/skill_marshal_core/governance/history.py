"""Writes decisions into the history, with the releases that they make. It runs inside the caller's transaction."""

from __future__ import annotations

from collections.abc import Iterable

from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.records import Decision, Proposal, Release


def record(ledger: Ledger, decision: Decision, release: Release | None = None) -> Decision:
    """Stores a decision, with the release that it makes. That release is not live until it is published.

    A skill or a composition that the release brings in has it as its first anchor.
    """
    head = ledger.head()
    decision = decision.model_copy(update={"generation": (release or head).generation, "activated": bool(release)})
    ledger.add_decision(decision)
    if release is not None:
        ledger.add_release(release.model_copy(update={"decision_id": decision.id}))
        anchored = ledger.facts("anchors")
        for subject in (*release.ecms, *release.compositions):
            is_new = release.origin == "adoption" and subject not in head.ecms and subject not in head.compositions
            if is_new or subject not in anchored:
                move_anchor(ledger, subject, release.generation)
    return decision


def move_anchor(ledger: Ledger, subject: str, generation: int) -> None:
    """Makes `generation` a subject's anchor. Earlier anchors stay beneath it, for a rollback to uncover."""
    ledger.set_fact("anchors", subject, [*(ledger.fact("anchors", subject) or []), generation])


def about(proposal: Proposal, **fields: object) -> Decision:
    """A decision on `proposal`."""
    known = {"skill": next(iter(proposal.ecms), ""), "ecms": proposal.ecms, "selector": proposal.selector}
    return Decision.model_validate({**known, "proposal_id": proposal.id, "actor": proposal.actor, **fields})


def because(what: str, why: str) -> str:
    """A reason: what was decided, and then why, if that is known."""
    return f"{what}: {why}" if why else what


def sentences(parts: Iterable[str]) -> str:
    """The parts of a reason that are not empty, joined."""
    return "; ".join(filter(None, parts))
