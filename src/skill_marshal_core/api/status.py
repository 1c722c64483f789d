"""The state of a library at a glance."""

from __future__ import annotations

from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.fleet.monitor import watch
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import IN_QUEUE, ActiveEcm, Proposal, Record


class Activity(Record):
    """What a running governor is doing. `total` is the most episodes that the stage can take."""

    proposal_id: str = ""
    stage: str = "idle"
    done: int = 0
    total: int = 0


class Waiting(Record):
    """An open proposal, as anyone may see it: the secret of its seeds is left out."""

    id: str
    state: str
    changes: list[str]
    actor: str


class Status(Record):
    """Proposals are given by id, oldest first.

    Attributes:
        to_review: Proposals that await approval, or are inconclusive.
        held: Accepted proposals that wait for the pause to end.
        attempts: Attempts spent on each skill since its last accept.
        governor: None if no governor answers.
    """

    generation: int
    ecms: dict[str, ActiveEcm]
    compositions: list[str]
    paused: bool
    queue: list[str]
    to_review: list[str]
    held: list[str]
    anchors: dict[str, int]
    attempts: dict[str, int]
    quarantine: dict[str, str]
    monitor: str
    monitor_detail: str
    waiting: list[Waiting]
    governor: Activity | None


def read_status(library: Library, settings: Settings, governor: Activity | None = None) -> Status:
    ledger = library.ledger
    release, finding = ledger.live(), watch(ledger, library.objects, settings)
    waiting = [
        Waiting(id=each.id, state=each.state, changes=_changes(each), actor=each.actor)
        for each in ledger.proposals(*IN_QUEUE, "awaiting_approval", "inconclusive", "held")
    ]
    return Status(
        generation=release.generation,
        ecms=release.ecms,
        compositions=list(release.compositions),
        paused=bool(ledger.facts("pause")),
        queue=[each.id for each in waiting if each.state in IN_QUEUE],
        to_review=[each.id for each in waiting if each.state in ("awaiting_approval", "inconclusive")],
        held=[each.id for each in waiting if each.state == "held"],
        anchors={subject: stack[-1] for subject, stack in ledger.facts("anchors").items()},
        attempts=ledger.facts("attempts"),
        quarantine=ledger.facts("quarantine"),
        monitor=finding.state,
        monitor_detail=finding.detail,
        waiting=waiting,
        governor=governor,
    )


def _changes(proposal: Proposal) -> list[str]:
    return [*(f"{skill}={ecm.label}" for skill, ecm in proposal.ecms.items()), *proposal.compositions]
