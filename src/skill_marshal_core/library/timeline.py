"""What ran when, and who is behind it."""

from __future__ import annotations

from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.records import JUDGEMENTS, Decision, Outcome, Record, Release


class Run(Record):
    """One release's time as the live one. Times are in seconds since 1970.

    Attributes:
        origin: `adoption`, `update`, `rollback`, `retirement` or `revision`.
        end: None while it is live.
        changes: The new label of each skill that changed, the start of the id of each composition or task that
            did, and `none` for what was taken out.
        proposed_by: Empty unless it is an update.
        decided_by: The person who approved, adopted or rolled back; empty if a verdict alone activated it.
        episodes: How many of the robot's episodes ended in each way.
        last_episode: When the latest of them ended. A robot that is cut off runs a release past its `end`.
    """

    generation: int
    origin: str
    start: float
    end: float | None
    changes: dict[str, str]
    proposed_by: str
    decided_by: str
    reason: str
    decision_id: str
    episodes: dict[Outcome, int]
    last_episode: float | None


def runs(ledger: Ledger, limit: int) -> list[Run]:
    """The latest releases that have been live, oldest first."""
    found: list[Run] = []
    live = ledger.live().generation
    for generation in range(live, max(live - limit, 0), -1):
        found.append(_run(ledger, ledger.release(generation), found[-1].start if found else None))
    return found[::-1]


def _run(ledger: Ledger, release: Release, end: float | None) -> Run:
    ((body,),) = ledger.query("SELECT body FROM decisions WHERE id = ?", release.decision_id)
    decision = Decision.model_validate_json(body)
    proposal = ledger.proposal(decision.proposal_id)
    before = ledger.release(release.generation - 1) if release.generation > 1 else Release()
    changes = {skill: ecm.label for skill, ecm in release.ecms.items() if ecm != before.ecms.get(skill)}
    changes |= {name: each[:12] for name, each in release.compositions.items() if each != before.compositions.get(name)}
    changes |= {f"task {name}": new[:12] for name, new in release.tasks.items() if before.tasks.get(name, new) != new}
    changes |= dict.fromkeys((name for name in before.files() if name not in release.files()), "none")
    episodes, last_episode = ledger.tally(release.generation)
    return Run(
        generation=release.generation,
        origin=decision.kind if release.origin == "adoption" else release.origin,
        start=decision.time,
        end=end,
        changes=changes,
        proposed_by=proposal.actor if proposal else "",
        decided_by="" if decision.kind in JUDGEMENTS else decision.actor,
        reason=(proposal and proposal.reason) or decision.reason,
        decision_id=release.decision_id,
        episodes=episodes,
        last_episode=last_episode,
    )
