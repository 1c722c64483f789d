"""Moves anchors, and records each move. An anchor is the release that a candidate must pass besides the live one."""

from __future__ import annotations

from skill_marshal_core.evaluation.matchups import lineup
from skill_marshal_core.governance.changes import Anchor
from skill_marshal_core.governance.fit import check_fit
from skill_marshal_core.governance.history import because, move_anchor, record
from skill_marshal_core.library.anchors import current_anchors
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import JUDGEMENTS, Decision, Proposal


def name_anchor(library: Library, command: Anchor) -> Decision:
    """Makes a release the anchor of all that it has in common with the live one."""
    ledger = library.ledger
    head, release = ledger.head(), ledger.release(command.generation)
    subjects = sorted((head.ecms.keys() & release.ecms) | (head.compositions.keys() & release.compositions))
    if (head.tasks, head.compositions) != (release.tasks, release.compositions):
        check_fit(
            library.summary, (lineup(library.objects, each, head, release) for each in subjects), "that release's"
        )
    for subject in subjects:
        move_anchor(ledger, subject, release.generation)
    reason = because(f"generation {release.generation} is the anchor", command.reason)
    evidence = {"anchors": dict.fromkeys(subjects, release.generation)}
    return record(ledger, Decision(kind="anchor", reason=reason, actor=command.actor, evidence=evidence))


def follow_evidence(ledger: Ledger, proposal: Proposal, decision: Decision, winner: str, generation: int) -> Decision:
    """Makes `generation` the anchor wherever a proposal's episodes showed that `winner` beats the present one.

    Returns `decision`, which is yet to be stored, with the moves in its evidence. A verdict's reason names them too.
    """
    verdict = decision if decision.kind in JUDGEMENTS else ledger.verdict(proposal.id)
    live, anchors = ledger.head().files(), current_anchors(ledger)
    subjects = [name for name, side in verdict.evidence.get("better", {}).items() if side == winner and name in live]
    moved = [name for name in subjects if proposal.anchors.get(name, anchors[name]) == anchors[name] != generation]
    if not moved:
        return decision
    for subject in moved:
        move_anchor(ledger, subject, generation)
    evidence = {"anchors": decision.evidence.get("anchors", {}) | dict.fromkeys(moved, generation)}
    told = f"; the anchor of {', '.join(moved)} moves to generation {generation}" if verdict is decision else ""
    return decision.model_copy(update={"reason": decision.reason + told, "evidence": decision.evidence | evidence})
