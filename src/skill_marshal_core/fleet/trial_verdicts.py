"""Acts on a trial's tests: promotes the update, stops and quarantines it, or leaves it to a person."""

from __future__ import annotations

from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.fleet.standings import standings
from skill_marshal_core.fleet.trial_reports import report_on
from skill_marshal_core.governance import quarantine, states
from skill_marshal_core.governance.activation import go_live_or_lapse
from skill_marshal_core.governance.history import about, sentences
from skill_marshal_core.governance.pins import lift_quarantined_pins
from skill_marshal_core.governance.validity import lapse_outdated
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import IN_TRIAL, Proposal

_ACTOR = "trial"


def verdict_due(ledger: Ledger, settings: Settings, proposal: Proposal) -> str:
    """The verdict that a proposal's trial should get now. Empty if there is nothing to do.

    Any open trial can be stopped. One that is suspended or paused is not promoted until that is over.
    """
    if proposal.state not in IN_TRIAL:
        return ""
    deployed, overdue = ledger.head().compositions, settings.trial_overdue
    verdicts = {each.verdict for each in standings(ledger, proposal, overdue) if each.composition in deployed}
    if "reject" in verdicts:
        return "reject"
    if verdicts == {"accept"} and proposal.state != "trial_suspended" and not ledger.facts("pause"):
        return "accept"
    return "inconclusive" if "inconclusive" in verdicts and proposal.state == "on_trial" else ""


def conclude_trial(library: Library, settings: Settings, proposal_id: str) -> None:
    """Records the verdict that is due, if one is, and carries it out."""
    ledger = library.ledger
    proposal = ledger.find_proposal(proposal_id)
    if not (verdict := verdict_due(ledger, settings, proposal)):
        return
    report = report_on(ledger, proposal, settings.trial_overdue)
    tests = sorted(report.tests, key=lambda each: each.verdict != verdict)
    suspects = quarantine.put_away(library, proposal) if verdict == "reject" else {}
    headline = {
        "accept": "it has passed its trial",
        "reject": "its trial has stopped it" + ", and it is in quarantine" * bool(suspects),
        "inconclusive": f"its trial has used its pairs, and the incumbent stays; 'skill-marshal extend {proposal.id} "
        "--pairs N' runs more",
    }[verdict]
    decision = about(
        proposal,
        kind="trial_verdict",
        verdict=verdict,
        reason=f"{verdict}: {sentences([headline, *map(str, tests)])}",
        actor=_ACTOR,
        evidence={"tests": [each.model_dump(mode="json") for each in tests]},
    )
    if verdict == "accept":
        go_live_or_lapse(library, settings, proposal, decision)
    elif verdict == "reject":
        evidence = decision.evidence | {"quarantined": suspects}
        states.decide(ledger, proposal, "drop", decision.model_copy(update={"evidence": evidence}))
        lift_quarantined_pins(library, _ACTOR)
        lapse_outdated(library, settings)
    else:
        states.decide(ledger, proposal, "spend_trial", decision)
