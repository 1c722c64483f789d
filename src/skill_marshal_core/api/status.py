"""The state of a library at a glance."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, Field

from skill_marshal_core.evaluation.interim import Interim
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.fleet.check_in import RobotState
from skill_marshal_core.fleet.monitor import current_watches, most_urgent
from skill_marshal_core.fleet.roster import Heard, Robot, list_robots
from skill_marshal_core.fleet.trial_reports import TrialReport, hindrance, report_on
from skill_marshal_core.library.anchors import current_anchors
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import IN_QUEUE, IN_TRIAL, WAITING, ActiveEcm, Record


class AskStatus(BaseModel):
    """Asks for the `Status`."""

    kind: Literal["status"] = "status"


class Activity(Record):
    """What a running governor is doing. `total` is the most episodes that the stage can take.

    Attributes:
        interim: Where `certified` stands, once it has read some pairs.
    """

    proposal_id: str = ""
    stage: str = "idle"
    done: int = 0
    total: int = 0
    interim: Interim | None = None


class Waiting(Record):
    """An open proposal, as anyone may see it: the secret of its seeds is left out."""

    id: str
    state: str
    changes: list[str]
    actor: str


class Monitored(Record):
    """What the monitor makes of the update that changed one composition in `generation`."""

    composition: str
    generation: int
    state: str
    detail: str


class Status(Record):
    """The live release, the open proposals and what stands in their way. Proposals are given by id, oldest first.

    Attributes:
        to_review: Proposals that await approval or are inconclusive, or whose trial waits for a person.
        held: Accepted proposals that wait for the end of the pause, or of another's trial.
        attempts: Attempts spent on each skill since its last accept.
        monitor: The most urgent state among `monitored`.
        governor: None if no governor answers.
        damaged: The id of each live file that is missing or damaged, by its skill, composition or task.
        robot: The one in the governor's own namespace, or None if it hears no scheduler there.
        robots: All that have been heard from in the last week, or are pinned.
        trials: Those that are not over.
        precomputed: The episodes that are ready for each composition. It is empty if no governor answers.
        warnings: One for each live or waiting ECM that gave NaN after its verdict.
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
    monitored: list[Monitored] = Field(default_factory=list)
    damaged: dict[str, str] = Field(default_factory=dict)
    robot: RobotState | None = None
    precomputed: dict[str, int] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)
    robots: list[Robot] = Field(default_factory=list)
    trials: list[TrialReport] = Field(default_factory=list)
    rollout: str = "immediate"


def read_status(
    library: Library, settings: Settings, governor: Activity | None = None, heard: Mapping[str, Heard] | None = None
) -> Status:
    """`governor` and `heard` are what a running governor does, and what the robots have told it."""
    ledger = library.ledger
    release, watches = ledger.live(), current_watches(ledger, library.objects, settings) if settings.monitor else []
    finding, files = most_urgent(watches, settings), release.files()
    proposals = ledger.proposals(*IN_QUEUE, *WAITING)
    waiting = [Waiting(id=each.id, state=each.state, changes=each.changes, actor=each.actor) for each in proposals]
    robots = list_robots(ledger, heard)
    trials = [report_on(ledger, p, settings.trial_overdue, whole=False) for p in proposals if p.state in IN_TRIAL]
    return Status(
        generation=release.generation,
        ecms=release.ecms,
        compositions=list(release.compositions),
        paused=bool(ledger.facts("pause")),
        queue=[each.id for each in waiting if each.state in IN_QUEUE],
        to_review=[each.id for each in waiting if each.state not in (*IN_QUEUE, "held", "on_trial")],
        held=[each.id for each in waiting if each.state == "held"],
        anchors={subject: generation for subject, generation in current_anchors(ledger).items() if subject in files},
        attempts=ledger.facts("attempts"),
        quarantine=ledger.facts("quarantine"),
        monitor=finding.state,
        monitor_detail=finding.detail,
        waiting=waiting,
        governor=governor,
        monitored=[
            Monitored(composition=each.composition, generation=each.generation, state=found.state, detail=found.detail)
            for each in watches
            if (found := each.finding)
        ],
        damaged={use: object_id for use, object_id in files.items() if not library.objects.looks_whole(object_id)},
        warnings=_nan_warnings(ledger),
        robots=robots,
        trials=[each.model_copy(update={"hindrance": hindrance(ledger, each.proposal_id, robots)}) for each in trials],
        rollout=settings.rollout,
    )


def _nan_warnings(ledger: Ledger) -> list[str]:
    """A warning for each ECM that gave NaN after its verdict, and is live or waits to be."""
    gave_nan = ledger.facts("gave_nan")
    holders = [ledger.live().ecms, *(each.ecms for each in ledger.proposals(*WAITING))] if gave_nan else []
    return sorted({gave_nan[ecm.id] for each in holders for ecm in each.values() if ecm.id in gave_nan})
