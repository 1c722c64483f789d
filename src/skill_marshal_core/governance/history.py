"""The bookkeeping that goes with a new release: anchors, attempts, quarantine and lapses.

Every function here runs inside the caller's transaction.
"""

from __future__ import annotations

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.governance.changes import Rollback
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.records import Decision, Proposal, Release


def record(ledger: Ledger, decision: Decision, release: Release | None = None) -> Decision:
    """Stores a decision, with the release that it makes. That release is not live until it is published."""
    generation = (release or ledger.head()).generation
    decision = decision.model_copy(update={"generation": generation, "activated": release is not None})
    ledger.add_decision(decision)
    if release is not None:
        ledger.add_release(release.model_copy(update={"decision_id": decision.id}))
        anchored = ledger.facts("anchors")
        for subject in (*release.ecms, *release.compositions):
            if subject not in anchored:
                move_anchor(ledger, subject, generation)
        for waiting in ledger.proposals("awaiting_approval", "held", "inconclusive"):
            ledger.save_proposal(waiting, state="closed")
            if waiting.state != "inconclusive":
                cause = f"it was judged against generation {waiting.generation}, which is no longer the release"
                record(ledger, about(waiting, kind="lapse", reason=f"{cause}; propose it again"))
    return decision


def about(proposal: Proposal, **fields: object) -> Decision:
    """A decision on `proposal`."""
    known = {"skill": next(iter(proposal.ecms), ""), "ecms": proposal.ecms, "selector": proposal.selector}
    return Decision.model_validate({**known, "proposal_id": proposal.id, "actor": proposal.actor, **fields})


def activate(ledger: Ledger, proposal: Proposal, decision: Decision) -> Decision:
    """Makes an accepted proposal the next release, or holds it while activations are paused."""
    if ledger.facts("pause"):
        ledger.save_proposal(proposal, state="held")
        return record(ledger, decision.model_copy(update={"reason": f"{decision.reason}; activations are paused"}))
    ledger.save_proposal(proposal, state="activated")
    for subject in proposal.subjects:
        ledger.set_fact("attempts", subject, None)
    release = ledger.head().followed_by(proposal.ecms, proposal.compositions, origin="update")
    stored = record(ledger, decision, release)
    for subject, winner in ledger.verdict(proposal.id).evidence.get("better", {}).items():
        if winner == "candidate":
            move_anchor(ledger, subject, release.generation)
    return stored


def move_anchor(ledger: Ledger, subject: str, generation: int) -> None:
    """Earlier anchors stay beneath the new one, for a rollback to uncover."""
    ledger.set_fact("anchors", subject, [*ledger.facts("anchors").get(subject, []), generation])


def roll_back(ledger: Ledger, command: Rollback) -> Decision:
    """Makes an earlier release's content the next generation, and quarantines what that replaces."""
    current = ledger.head()
    if not (command.generation or current.previous):
        raise MarshalError(Code.UNKNOWN_GENERATION, f"generation {current.generation} has no release before it")
    target = ledger.release(command.generation or current.previous)
    if target.generation == current.generation:
        raise MarshalError(Code.WRONG_STATE, f"generation {current.generation} is already the release")
    quarantine = ledger.facts("quarantine")
    if barred := sorted(target.object_ids() & quarantine.keys()):
        raise MarshalError(
            Code.QUARANTINED,
            f"generation {target.generation} holds {quarantine[barred[0]]}, which is in quarantine; lift that with "
            f"'skill-marshal pardon {barred[0][:12]}'",
        )

    replaced = {
        skill: ecm for skill, ecm in current.ecms.items() if skill in target.ecms and ecm.id != target.ecms[skill].id
    }
    suspects = {ecm.id: f"'{ecm.label}' of {skill}" for skill, ecm in replaced.items()}
    suspects |= {v: f"that edit of {name}" for name, v in current.compositions.items() if name in target.compositions}
    for object_id in suspects.keys() - target.object_ids():
        ledger.set_fact("quarantine", object_id, suspects[object_id])
    for subject, stack in ledger.facts("anchors").items():
        kept = subject in target.ecms or subject in target.compositions
        standing = [generation for generation in stack if generation <= target.generation]
        ledger.set_fact("anchors", subject, (standing or None) if kept else None)

    generation = current.generation + 1
    abort_before = generation if command.abort_episode else current.abort_before
    release = target.model_copy(update={"generation": generation, "origin": "rollback", "abort_before": abort_before})
    decision = Decision(
        kind="rollback",
        reason=because(
            f"back from generation {current.generation} to the content of {target.generation}", command.reason
        ),
        skill=next(iter(replaced), ""),
        ecms={skill: target.ecms[skill] for skill in replaced},
        actor=command.actor,
        evidence={"from": current.generation, "to": target.generation, **command.evidence},
    )
    return record(ledger, decision, release)


def because(what: str, why: str) -> str:
    return f"{what}: {why}" if why else what
