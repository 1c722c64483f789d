"""The states of a proposal, and the one table of what can happen to it. Every change of state goes through here."""

from __future__ import annotations

from typing import Literal, NamedTuple

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.governance.history import about, record
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.records import (
    IN_QUEUE,
    JUDGEMENTS,
    WAITING,
    Decision,
    DecisionKind,
    Proposal,
    ProposalState,
    Release,
)

Event = Literal[
    "propose", "probe", "requeue", "extend", "leave_open", "ask_approval", "hold", "activate", "close", "drop"
]  # fmt: skip


class Transition(NamedTuple):
    """The states that an event applies to, where it leads, and the kinds of decision that may record it."""

    sources: tuple[ProposalState | None, ...]
    target: ProposalState
    recorded_as: tuple[DecisionKind, ...] = ()


_VERDICT: tuple[DecisionKind, ...] = ("verdict", "extended_verdict")
_REVIEW: tuple[DecisionKind, ...] = ("approval", "resolution")

TRANSITIONS: dict[Event, Transition] = {
    "propose": Transition((None,), "queued"),
    "probe": Transition(IN_QUEUE, "probing"),
    "requeue": Transition(("probing",), "queued"),
    "extend": Transition(("inconclusive",), "queued", ("extension",)),
    "leave_open": Transition(IN_QUEUE, "inconclusive", _VERDICT),
    "ask_approval": Transition(("probing", "held"), "awaiting_approval", (*_VERDICT, "activation")),
    "hold": Transition(("probing", *WAITING), "held", (*_VERDICT, *_REVIEW)),
    "activate": Transition(("probing", *WAITING), "activated", (*_VERDICT, *_REVIEW, "activation")),
    "close": Transition(IN_QUEUE, "closed", JUDGEMENTS),
    "drop": Transition(WAITING, "closed", (*_REVIEW, "withdrawal", "lapse")),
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
        cause = f"it is {proposal.state.replace('_', ' ')}"
        if proposal.state == "closed":
            cause += f" ({ledger.decisions(1, proposal.id)[0].reason})"
        raise MarshalError(Code.WRONG_STATE, f"proposal {proposal.id} cannot be {action}: {cause}")


def _store(ledger: Ledger, proposal: Proposal, event: Event, kind: DecisionKind | None) -> Proposal:
    transition, stored = TRANSITIONS[event], ledger.proposal(proposal.id)
    state = stored.state if stored else None
    if state not in transition.sources or kind not in (transition.recorded_as or (None,)):
        raise MarshalError(Code.WRONG_STATE, f"proposal {proposal.id} is {state}, which '{event}' does not apply to")
    return ledger.save_proposal(proposal, state=transition.target)
