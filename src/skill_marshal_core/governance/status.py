"""The state of a library at a glance."""

from __future__ import annotations

from skill_marshal_core.governance.monitor import watch
from skill_marshal_core.governance.settings import Settings
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import ActiveEcm, Record


class Status(Record):
    """Proposals are given by id, oldest first.

    Attributes:
        to_review: Proposals that await approval, or are inconclusive.
        held: Accepted proposals that wait for the pause to end.
        attempts: Attempts spent on each skill since its last accept.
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


def read_status(library: Library, settings: Settings) -> Status:
    ledger = library.ledger
    release, finding = ledger.live(), watch(ledger, library.objects, settings)
    return Status(
        generation=release.generation,
        ecms=release.ecms,
        compositions=list(release.compositions),
        paused=bool(ledger.facts("pause")),
        queue=[proposal.id for proposal in ledger.proposals("probing", "queued")],
        to_review=[proposal.id for proposal in ledger.proposals("awaiting_approval", "inconclusive")],
        held=[proposal.id for proposal in ledger.proposals("held")],
        anchors={subject: stack[-1] for subject, stack in ledger.facts("anchors").items()},
        attempts=ledger.facts("attempts"),
        quarantine=ledger.facts("quarantine"),
        monitor=finding.state,
        monitor_detail=finding.detail,
    )
