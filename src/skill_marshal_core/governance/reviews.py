"""What a person can do with an open proposal: approve, decline, withdraw or extend it."""

from __future__ import annotations

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.governance import states, trials
from skill_marshal_core.governance.activation import go_live
from skill_marshal_core.governance.attempts import latest_evidence
from skill_marshal_core.governance.changes import Extend, Review, Withdraw
from skill_marshal_core.governance.history import about, because
from skill_marshal_core.governance.intake import refuse_full_queue
from skill_marshal_core.governance.validity import why_outdated
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import IN_QUEUE, IN_TRIAL, WAITING, Decision
from skill_marshal_core.sim.versions import software

_SIMULATOR = ("mujoco", "robosuite", "module ")


def review(library: Library, settings: Settings, command: Review) -> Decision:
    """Approves or declines a proposal that has been judged and waits. To approve a suspended trial resumes it."""
    ledger = library.ledger
    proposal = ledger.find_proposal(command.proposal_id)
    if proposal.state in IN_QUEUE:
        raise MarshalError(Code.NOT_FOUND, f"proposal {proposal.id} has no verdict to review yet")
    states.refuse_unless(ledger, proposal, WAITING, "reviewed")
    if not command.actor.strip():
        raise MarshalError(Code.BAD_PARAMETER, "a review needs an actor: the name of the person who decides")
    if command.approve and not command.force:
        if proposal.state == "trial_suspended":
            return trials.resume(ledger, proposal, command.actor, command.reason)
        if proposal.state == "on_trial":
            cause = "it is on trial; to promote it with no result from that, give --force and a reason"
            raise MarshalError(Code.WRONG_STATE, f"proposal {proposal.id} cannot be approved: {cause}")
    cuts_trial_short = command.approve and proposal.state in IN_TRIAL
    resolving = proposal.state == "inconclusive" or cuts_trial_short
    if resolving and not command.reason.strip():
        what = (
            "promoting an update that has not passed its trial"
            if proposal.trial
            else "resolving an inconclusive proposal"
        )
        raise MarshalError(Code.BAD_PARAMETER, f"{what} needs a reason")
    unproven = ", though it has not passed its trial" if cuts_trial_short else ""
    decision = about(
        proposal,
        kind="resolution" if resolving else "approval",
        verdict="accept" if command.approve else "reject",
        reason=because(f"{'approved' if command.approve else 'declined'} by {command.actor}{unproven}", command.reason),
        actor=command.actor,
    )
    if command.approve:
        return go_live(library, settings, proposal, decision)
    return states.decide(ledger, proposal, "drop", decision)


def withdraw(ledger: Ledger, command: Withdraw) -> Decision:
    """Ends any open proposal. Its attempt stays spent."""
    proposal = ledger.find_proposal(command.proposal_id)
    states.refuse_unless(ledger, proposal, (*IN_QUEUE, *WAITING), "withdrawn")
    reason = because(f"withdrawn by {command.actor or 'someone unnamed'}", command.reason)
    return states.end(ledger, proposal, about(proposal, kind="withdrawal", reason=reason, actor=command.actor))


def extend(library: Library, settings: Settings, command: Extend) -> Decision:
    """Puts an inconclusive proposal back in the queue, to go on with its attempt."""
    ledger = library.ledger
    proposal = ledger.find_proposal(command.proposal_id)

    def refuse(cause: str) -> MarshalError:
        return MarshalError(Code.WRONG_STATE, f"proposal {proposal.id} cannot be extended: {cause}")

    if proposal.dry_run:
        raise refuse("it is a dry run, which spent no attempt; propose it")
    if proposal.state in IN_TRIAL:
        raise refuse(
            "its probes are over; its trial is extended through the service extend_trial, by the proposal's id"
        )
    states.refuse_unless(ledger, proposal, ("inconclusive",), "extended")
    if cause := why_outdated(library, settings, proposal):
        raise refuse(cause)
    evidence = latest_evidence(ledger, proposal)
    for name, then in evidence.get("software", {}).items():
        if name.startswith(_SIMULATOR) and (now := software("native").get(name, "absent")) != then:
            raise refuse(f"its pairs ran with {name} {then}, which is now {now}; propose it again")
    refuse_full_queue(library, settings)
    run = max((len(each["seeds"]) for each in evidence.get("comparisons", ()) if each["probe"] != "atomic"), default=0)
    reason = because(f"extended by up to {command.pairs:,} pairs, after {run:,}", command.reason)
    decision = about(proposal, kind="extension", reason=reason, actor=command.actor)
    return states.decide(ledger, proposal.model_copy(update={"extended_to": run + command.pairs}), "extend", decision)
