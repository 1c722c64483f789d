"""The one way for a proposal to go live or on trial, and the pause that holds it back."""

from __future__ import annotations

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.governance import states, trials
from skill_marshal_core.governance.anchors import follow_evidence
from skill_marshal_core.governance.changes import Pause
from skill_marshal_core.governance.conditions import edit_concerns
from skill_marshal_core.governance.fit import SummaryOf, refuse_damaged
from skill_marshal_core.governance.history import about, because, record, sentences
from skill_marshal_core.governance.late_atomic import nan_warning
from skill_marshal_core.governance.quarantine import refuse_quarantined
from skill_marshal_core.governance.validity import lapse, lapse_outdated, terms_of, why_outdated
from skill_marshal_core.governance.verification import refuse_changed
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import Decision, Proposal, Release
from skill_marshal_core.library.storage import StorageError


def concerns(objects: ObjectStore, release: Release, proposal: Proposal, summary_of: SummaryOf) -> list[str]:
    """What a person must see before `proposal` goes live, whatever the settings say of approval."""
    found = [
        concern
        for name, edit in proposal.compositions.items()
        for concern in edit_concerns(objects.composition(release.compositions[name]), objects.composition(edit))
    ]
    found += [
        f"{skill} is unpinned: its policy cannot repeat its answers, so other weights would go unnoticed"
        for skill, ecm in proposal.ecms.items()
        if (summary := summary_of(ecm.id)) and not summary.pinned
    ]
    lost = "it was compared with itself in place of a missing or damaged file of"
    return found + [f"{lost} {skill}" for skill in proposal.unread]


def go_live(library: Library, settings: Settings, proposal: Proposal, decision: Decision) -> Decision:
    """Activates an accepted proposal under the terms in force now, starts its trial, or has it wait.

    Raises:
        MarshalError: Its evidence no longer holds, one of its files is damaged, or it has given NaN or its policy
            server has changed while it waited.
    """
    ledger = library.ledger
    if cause := why_outdated(library, settings, proposal):
        raise MarshalError(Code.WRONG_STATE, f"proposal {proposal.id} cannot go live: {cause}")
    refuse_quarantined(library, proposal)
    if decision.kind != "verdict" and (warning := nan_warning(ledger, proposal)):
        raise MarshalError(Code.BAD_WEIGHTS, f"proposal {proposal.id} cannot go live: {warning}")
    refuse_damaged(library.objects, proposal.files())
    worries = concerns(library.objects, ledger.head(), proposal, library.summary)
    if (worries or terms_of(settings, proposal).needs_approval) and not _is_approved(ledger, proposal, decision):
        return states.decide(ledger, proposal, "ask_approval", noting(decision, "it awaits approval", *worries))
    if not decision.evidence.get("comparisons"):  # A probe verifies its skills as it ends.
        refuse_changed(library, settings, proposal)
    if ledger.facts("pause") or not (compositions := trials.due_on(library, settings, proposal)):
        return activate(ledger, proposal, decision)
    if other := trials.rival(ledger, compositions):
        return states.decide(ledger, proposal, "hold", noting(decision, f"it is held until {other.id}'s trial is over"))
    return trials.start(ledger, settings, proposal, compositions, noting(decision, "it goes on trial"))


def activate(ledger: Ledger, proposal: Proposal, decision: Decision) -> Decision:
    """Makes a proposal the next release, or holds it while activations are paused. Only `go_live` calls it."""
    if ledger.facts("pause"):
        return states.decide(ledger, proposal, "hold", noting(decision, "it is held, since activations are paused"))
    for subject in proposal.subjects:
        ledger.set_fact("attempts", subject, None)
        ledger.set_fact("trials", subject, None)
    release = ledger.head().followed_by(proposal.ecms, proposal.compositions, origin="update")
    decision = noting(decision, "it is live") if decision.kind == "activation" else decision
    decision = follow_evidence(ledger, proposal, decision, "candidate", release.generation)
    return states.decide(ledger, proposal, "activate", decision, release)


def noting(decision: Decision, *notes: str) -> Decision:
    """`decision` with `notes` at the start of its reason, after the verdict if that is how it starts."""
    verdict = decision.reason.removesuffix(decision.grounds)
    return decision.model_copy(update={"reason": verdict + sentences([*notes, decision.grounds])})


def set_paused(library: Library, settings: Settings, command: Pause) -> Decision:
    """Starts or ends the pause. At its end the held proposals go on."""
    ledger = library.ledger
    reason = because(f"activations are {'paused' if command.paused else 'resumed'}", command.reason)
    ledger.set_fact("pause", "reason", reason if command.paused else None)
    decision = Decision(kind="pause" if command.paused else "resume", reason=reason, actor=command.actor)
    decision = record(ledger, decision)
    if not command.paused:
        release_held(library, settings, "the pause has ended", command.actor)
    return decision


def next_held(library: Library, settings: Settings) -> Proposal | None:
    """The oldest held proposal that nothing holds any longer. One with a lost file is given too, so that it lapses."""
    ledger = library.ledger
    for proposal in [] if ledger.facts("pause") else ledger.proposals("held"):
        try:
            if not trials.rival(ledger, trials.due_on(library, settings, proposal)):
                return proposal
        except MarshalError:
            return proposal
    return None


def release_held(library: Library, settings: Settings, reason: str, actor: str) -> None:
    """Lets each proposal that nothing holds any longer go on, in turn."""
    lapse_outdated(library, settings)
    while held := next_held(library, settings):
        go_live_or_lapse(library, settings, held, about(held, kind="activation", reason=reason, actor=actor))


def go_live_or_lapse(library: Library, settings: Settings, proposal: Proposal, decision: Decision) -> None:
    """As `go_live`, where nobody waits for a refusal. It also lapses what the new release outdates."""
    try:
        go_live(library, settings, proposal, decision)
    except StorageError:
        raise
    except MarshalError as error:
        lapse(library, proposal, error.message)
    lapse_outdated(library, settings)


def refuse_paused(ledger: Ledger) -> None:
    if ledger.facts("pause"):
        raise MarshalError(Code.WRONG_STATE, "activations are paused; 'skill-marshal resume' lifts that")


def _is_approved(ledger: Ledger, proposal: Proposal, latest: Decision) -> bool:
    return any(each.kind in ("approval", "resolution") for each in (latest, *ledger.decisions(proposal_id=proposal.id)))
