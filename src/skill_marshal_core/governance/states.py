"""The states of a proposal, and the one table of what can happen to it. Every change of state goes through here."""

from __future__ import annotations

from typing import Literal, NamedTuple

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.governance.history import about, record
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.records import (
    IN_QUEUE,
    IN_TRIAL,
    JUDGEMENTS,
    WAITING,
    Decision,
    DecisionKind,
    Proposal,
    ProposalState,
    Release,
)

Event = Literal[
    "propose", "probe", "requeue", "extend", "leave_open", "ask_approval", "hold", "activate", "close", "drop",
    "start_trial", "spend_trial", "suspend", "extend_trial",
]  # fmt: skip


class Transition(NamedTuple):
    """The states that an event applies to, where it leads, and the kinds of decision that may record it."""

    sources: tuple[ProposalState | None, ...]
    target: ProposalState
    recorded_as: tuple[DecisionKind, ...] = ()


_VERDICT: tuple[DecisionKind, ...] = ("verdict", "extended_verdict")
_REVIEW: tuple[DecisionKind, ...] = ("approval", "resolution")
_GOING_LIVE: tuple[DecisionKind, ...] = (*_VERDICT, *_REVIEW, "activation")

TRANSITIONS: dict[Event, Transition] = {
    "propose": Transition((None,), "queued"),
    "probe": Transition(IN_QUEUE, "probing"),
    "requeue": Transition(("probing",), "queued"),
    "extend": Transition(("inconclusive",), "queued", ("extension",)),
    "leave_open": Transition(IN_QUEUE, "inconclusive", _VERDICT),
    "ask_approval": Transition(
        ("probing", "held", "on_trial", "trial_inconclusive"),
        "awaiting_approval",
        (*_VERDICT, "activation", "trial_verdict"),
    ),
    "hold": Transition(("probing", *WAITING), "held", (*_VERDICT, *_REVIEW)),
    "start_trial": Transition(("probing", "awaiting_approval", "inconclusive", "held"), "on_trial", _GOING_LIVE),
    "spend_trial": Transition(("on_trial",), "trial_inconclusive", ("trial_verdict",)),
    "suspend": Transition(IN_TRIAL, "trial_suspended", ("trial_suspension",)),
    "extend_trial": Transition(IN_TRIAL, "on_trial", ("trial_extension",)),
    "activate": Transition(("probing", *WAITING), "activated", (*_GOING_LIVE, "trial_verdict")),
    "close": Transition(IN_QUEUE, "closed", JUDGEMENTS),
    "drop": Transition(WAITING, "closed", (*_REVIEW, "withdrawal", "lapse", "trial_verdict")),
}
"""Only a move within the queue has no decision, so no proposal ends without one in the history."""


def advance(ledger: Ledger, proposal: Proposal, event: Event) -> Proposal:
    """Stores `proposal` after an event that needs no decision."""
    return _store(ledger, proposal, event, None)


def decide(
    ledger: Ledger, proposal: Proposal, event: Event, decision: Decision, release: Release | None = None
) -> Decision:
    """Stores `proposal` after an event, with the decision that records it and the release that this makes."""
    _store(ledger, proposal, event, decision.kind)
    return record(ledger, decision, release)


def end(ledger: Ledger, proposal: Proposal, decision: Decision) -> Decision:
    """Ends an open proposal by a withdrawal or a lapse. One in the queue first gets the verdict `cancelled`."""
    if proposal.state not in IN_QUEUE:
        return decide(ledger, proposal, "drop", decision)
    decide(ledger, proposal, "close", unjudged(proposal, MarshalError(Code.CANCELLED, decision.reason)))
    return record(ledger, decision)


def judgement_kind(proposal: Proposal) -> DecisionKind:
    """The kind of decision with which `proposal` leaves the queue."""
    return "dry_run" if proposal.dry_run else "extended_verdict" if proposal.extended_to else "verdict"


def unjudged(proposal: Proposal, error: MarshalError) -> Decision:
    """The verdict on a proposal whose probes failed or were cancelled."""
    verdict, evidence = "cancelled" if error.code == Code.CANCELLED else "error", {"code": int(error.code)}
    return about(proposal, kind=judgement_kind(proposal), verdict=verdict, reason=error.message, evidence=evidence)


def refuse_unless(ledger: Ledger, proposal: Proposal, states: tuple[ProposalState, ...], action: str) -> None:
    """Refuses a person's `action` on a proposal that is in none of `states`, and says what became of it."""
    if proposal.state not in states:
        cause = f"it is {proposal.state.replace('trial_', 'in a trial that is ').replace('_', ' ')}"
        if proposal.state == "closed":
            endings = [each for each in ledger.decisions(proposal_id=proposal.id) if each.kind != "safety_hold"]
            cause += f" ({endings[-1].reason})"
        raise MarshalError(Code.WRONG_STATE, f"proposal {proposal.id} cannot be {action}: {cause}")


def _store(ledger: Ledger, proposal: Proposal, event: Event, kind: DecisionKind | None) -> Proposal:
    transition, stored = TRANSITIONS[event], ledger.proposal(proposal.id)
    state = stored.state if stored else None
    if state not in transition.sources or kind not in (transition.recorded_as or (None,)):
        raise MarshalError(Code.WRONG_STATE, f"proposal {proposal.id} is {state}, which '{event}' does not apply to")
    return ledger.save_proposal(proposal, state=transition.target)
