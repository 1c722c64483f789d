"""Carries out a person's command. Every function here runs inside the caller's transaction."""

from __future__ import annotations

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.governance import changes
from skill_marshal_core.governance.adoption import adopted_release
from skill_marshal_core.governance.history import about, activate, because, move_anchor, record, roll_back
from skill_marshal_core.governance.intake import brief, refuse_quarantined
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import Decision, Proposal


def carry_out(library: Library, command: changes.Command) -> Decision:
    brief("actor", command.actor)
    brief("reason", command.reason)
    match command:
        case changes.Adopt():
            return _adopt(library, command)
        case changes.Review():
            return _review(library, command)
        case changes.Rollback():
            return roll_back(library.ledger, command)
        case changes.Pause():
            return _pause(library, command)
        case changes.Anchor():
            return _anchor(library.ledger, command)
        case changes.Pardon():
            return _pardon(library.ledger, command)


def _activate(library: Library, proposal: Proposal, decision: Decision) -> Decision:
    """Its files may have been damaged while it waited, and a release that cannot be loaded must not be made."""
    for object_id in proposal.object_ids():
        library.objects.get(object_id)
    return activate(library.ledger, proposal, decision)


def _adopt(library: Library, command: changes.Adopt) -> Decision:
    ledger = library.ledger
    if ledger.facts("pause"):
        raise MarshalError(Code.WRONG_STATE, "activations are paused; 'skill-marshal resume' lifts that")
    release = adopted_release(library.objects, ledger.head(), command)
    refuse_quarantined(library, release)
    ecms = {version.skill: release.ecms[version.skill] for version in command.skills}
    what = f"adopted {', '.join([*ecms, *(composition.name for composition in command.compositions)])}"
    reason = because(what, command.reason)
    decision = Decision(kind="adoption", reason=reason, skill=next(iter(ecms), ""), ecms=ecms, actor=command.actor)
    return record(ledger, decision, release)


def _review(library: Library, command: changes.Review) -> Decision:
    ledger = library.ledger
    waiting = {each.id: each for each in ledger.proposals("awaiting_approval", "inconclusive", "held")}
    proposal = waiting.get(command.proposal_id)
    if proposal is None and (history := ledger.decisions(1, command.proposal_id)) and command.proposal_id:
        last = history[0]
        cause = last.reason if last.kind == "lapse" else "it is closed, or the release has changed since its probe"
        raise MarshalError(Code.WRONG_STATE, f"proposal {command.proposal_id} cannot be reviewed: {cause}")
    if proposal is None:
        raise MarshalError(Code.NOT_FOUND, unknown("proposal to review", command.proposal_id, waiting))
    if not command.actor.strip():
        raise MarshalError(Code.BAD_PARAMETER, "a review needs an actor: the name of the person who decides")
    resolving = proposal.state == "inconclusive"
    if resolving and not command.reason.strip():
        raise MarshalError(Code.BAD_PARAMETER, "resolving an inconclusive proposal needs a reason")
    decision = about(
        proposal,
        kind="resolution" if resolving else "approval",
        verdict="accept" if command.approve else "reject",
        reason=because(f"{'approved' if command.approve else 'declined'} by {command.actor}", command.reason),
        actor=command.actor,
    )
    if command.approve:
        return _activate(library, proposal, decision)
    ledger.save_proposal(proposal, state="closed")
    return record(ledger, decision)


def _pause(library: Library, command: changes.Pause) -> Decision:
    ledger = library.ledger
    reason = because(f"activations are {'paused' if command.paused else 'resumed'}", command.reason)
    ledger.set_fact("pause", "reason", reason if command.paused else None)
    decision = Decision(kind="pause" if command.paused else "resume", reason=reason, actor=command.actor)
    decision = record(ledger, decision)
    if not command.paused and (held := ledger.proposals("held")):
        activation = about(held[0], kind="activation", reason="the pause has ended", actor=command.actor)
        _activate(library, held[0], activation)
    return decision


def _anchor(ledger: Ledger, command: changes.Anchor) -> Decision:
    release = ledger.release(command.generation)
    for subject in ledger.facts("anchors").keys() & {*release.ecms, *release.compositions}:
        move_anchor(ledger, subject, release.generation)
    reason = because(f"generation {release.generation} is the anchor", command.reason)
    return record(ledger, Decision(kind="anchor", reason=reason, actor=command.actor))


def _pardon(ledger: Ledger, command: changes.Pardon) -> Decision:
    quarantine = ledger.facts("quarantine")
    found = [object_id for object_id in quarantine if command.object_id and object_id.startswith(command.object_id)]
    if len(found) != 1:
        choices = [f"{object_id[:12]} ({what})" for object_id, what in quarantine.items()]
        raise MarshalError(Code.NOT_FOUND, unknown("id in quarantine", command.object_id, choices))
    ledger.set_fact("quarantine", found[0], None)
    reason = because(f"{quarantine[found[0]]} is out of quarantine", command.reason)
    return record(ledger, Decision(kind="pardon", reason=reason, actor=command.actor))
