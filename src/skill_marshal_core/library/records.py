"""What the ledger stores."""

from __future__ import annotations

import time
import uuid
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

DecisionKind = Literal[
    "verdict", "dry_run", "adoption", "approval", "resolution", "activation", "lapse", "withdrawal",
    "extension", "extended_verdict", "rollback", "retirement", "revision", "pause", "resume", "anchor", "pardon",
    "settings", "trial_start", "trial_verdict", "trial_suspension", "trial_extension", "safety_hold", "outcome",
    "pin", "unpin",
]  # fmt: skip
JUDGEMENTS: tuple[DecisionKind, ...] = ("verdict", "dry_run", "extended_verdict")
"""The kinds of decision with which a proposal leaves the queue."""
ProposalState = Literal[
    "queued", "probing", "inconclusive", "awaiting_approval", "held", "on_trial", "trial_inconclusive",
    "trial_suspended", "activated", "closed",
]  # fmt: skip
IN_QUEUE: tuple[ProposalState, ...] = ("queued", "probing")
"""The states of a proposal that waits for its probes to end."""
IN_TRIAL: tuple[ProposalState, ...] = ("on_trial", "trial_inconclusive", "trial_suspended")
"""The states of a proposal whose trial on the robots has begun, and is not over."""
WAITING: tuple[ProposalState, ...] = ("awaiting_approval", "inconclusive", "held", *IN_TRIAL)
"""The states of a proposal that has been judged, and waits for a person or for the robots."""
Outcome = Literal["success", "failure", "aborted", "unknown"]


def new_id() -> str:
    """An id that no shell, launch file or YAML parser takes for a number."""
    return "x" + uuid.uuid4().hex[:15]


class Record(BaseModel):
    """An immutable entry that is stored or sent as JSON."""

    model_config = ConfigDict(frozen=True)


class ActiveEcm(Record):
    """A skill's version. `task` names its home task."""

    id: str
    label: str
    task: str


class Release(Record):
    """What the robot runs. Generation 0 is the empty release of a new library.

    Attributes:
        tasks: The id of each home task, by name.
        compositions: The id of each deployed composition, by name.
        origin: The kind of change that made it. A retirement or a revision is an `adoption` here, since a released
            robot refuses any other word.
        previous: The generation that a rollback returns to by default, or 0.
        abort_before: Episodes that run a generation below this one must stop.
    """

    generation: int = 0
    ecms: dict[str, ActiveEcm] = Field(default_factory=dict)
    tasks: dict[str, str] = Field(default_factory=dict)
    compositions: dict[str, str] = Field(default_factory=dict)
    origin: Literal["adoption", "update", "rollback"] = "adoption"
    previous: int = 0
    abort_before: int = 0
    decision_id: str = ""

    def object_ids(self) -> set[str]:
        """Every stored file that it refers to."""
        return set(self.files().values())

    def files(self) -> dict[str, str]:
        """The id of each file by its use: a skill's name, a composition's, or `task NAME`."""
        tasks = {f"task {name}": task_id for name, task_id in self.tasks.items()}
        return {**{skill: ecm.id for skill, ecm in self.ecms.items()}, **self.compositions, **tasks}

    def followed_by(self, ecms: dict[str, ActiveEcm], compositions: dict[str, str], **changes: Any) -> Release:
        """The next generation, with some ECMs and compositions added or replaced."""
        merged = {"ecms": {**self.ecms, **ecms}, "compositions": {**self.compositions, **compositions}}
        return self.model_copy(
            update={**merged, "generation": self.generation + 1, "previous": self.generation, **changes}
        )


class Trial(Record):
    """The terms of an update's trial on the robots.

    Attributes:
        number: Its place among the trials of its subjects since they last went live, from 1.
        alpha: The setting of which it spends a share.
        tau: The tolerance, in points.
        pairs: The budget of each composition.
        first_robots: `trial_robots` when it began.
        more_robots: Those that a person has added.
    """

    number: int
    alpha: float
    tau: float
    pairs: int
    compositions: tuple[str, ...]
    first_robots: tuple[str, ...] = ()
    more_robots: tuple[str, ...] = ()

    @property
    def promote_alpha(self) -> float:
        return self.alpha / (self.number * (self.number + 1))


class Proposal(Record):
    """A change that was offered, and how far it has come.

    Attributes:
        compositions: The id of each edited composition, by name.
        generation: The release that it was, or is being, probed against.
        attempt: Its number among the attempts since the last accept. 0 until probing starts.
        stream: The secret that its seeds are drawn from. Empty until probing starts.
        streams: The stream of each composition that has another, which came with its precomputed episodes.
        own_settings: What its `--set` changed of the library's settings, for it alone.
        judged_under: The settings that the verdict of its attempt rests on.
        anchors: The generation of each anchor that its attempt compares it with, by subject.
        engines: The engine that its attempt uses, by task id.
        unread: The skills whose live or anchor file was missing or damaged when its attempt began.
        extended_to: The most pairs that its latest extension allows, or 0.
        trial: None until its trial on the robots starts.
    """

    id: str = Field(default_factory=new_id)
    time: float = Field(default_factory=time.time)
    ecms: dict[str, ActiveEcm]
    compositions: dict[str, str] = Field(default_factory=dict)
    selector: str
    dry_run: bool = False
    actor: str = ""
    reason: str = ""
    state: ProposalState = "queued"
    generation: int = 0
    attempt: int = 0
    stream: str = ""
    own_settings: dict[str, Any] = Field(default_factory=dict)
    judged_under: dict[str, Any] = Field(default_factory=dict)
    anchors: dict[str, int] = Field(default_factory=dict)
    engines: dict[str, str] = Field(default_factory=dict)
    unread: tuple[str, ...] = ()
    extended_to: int = 0
    streams: dict[str, str] = Field(default_factory=dict)
    trial: Trial | None = None

    @property
    def subjects(self) -> list[str]:
        """What it would change. Attempts are counted for each."""
        return [*self.ecms, *(f"composition:{name}" for name in self.compositions)]

    @property
    def changes(self) -> list[str]:
        """What it would change, as people see it."""
        return [*(f"{skill}={ecm.label}" for skill, ecm in self.ecms.items()), *self.compositions]

    def stream_of(self, subject: str) -> str:
        """The stream of its comparisons on a composition."""
        return self.streams.get(subject, self.stream)

    def files(self) -> dict[str, str]:
        """The id of each file that it brought, by the name of its skill or composition."""
        return {**{skill: ecm.id for skill, ecm in self.ecms.items()}, **self.compositions}

    def object_ids(self) -> list[str]:
        """The files that it brought."""
        return list(self.files().values())


class Decision(Record):
    """One entry of the library's history.

    Attributes:
        verdict: `accept`, `reject`, `inconclusive`, `error` or `cancelled`; empty if nothing was judged.
        generation: The release that stands once this decision has taken effect.
        activated: Whether this decision made that release.
        skill: The first skill that it concerns. `ecms` has them all.
        actor: Who asked, in their own words. Nothing checks it.
    """

    id: str = Field(default_factory=new_id)
    time: float = Field(default_factory=time.time)
    kind: DecisionKind
    verdict: str = ""
    reason: str
    generation: int = 0
    activated: bool = False
    skill: str = ""
    ecms: dict[str, ActiveEcm] = Field(default_factory=dict)
    proposal_id: str = ""
    selector: str = ""
    actor: str = ""
    evidence: dict[str, Any] = Field(default_factory=dict)

    @property
    def grounds(self) -> str:
        """The reason without the verdict that it starts with."""
        return self.reason.removeprefix(f"{self.verdict}: ")


class EpisodeRecord(Record):
    """One episode on the robot.

    Attributes:
        time: Its end, in seconds since 1970.
        release_id: The `decision_id` of its release, which tells this library's generations from another's.
        rate: The control steps that it really took a second. None in lockstep simulation, or if not measured.
        phase: The one in which it ended, unless it succeeded. An earlier release's robot does not say.
        robot: The id of the robot that ran it.
        trial: The proposal in whose trial it ran. Its generation is then the live one's, whichever release ran.
        safety_hold: It was aborted by a fault that the policy may have caused.
        ran: Which release ran in a trial. It is filled in for a reader, once no operator need be blind to it.
    """

    id: str = Field(default_factory=new_id)
    time: float = Field(default_factory=time.time)
    generation: int
    release_id: str
    composition: str
    outcome: Outcome
    steps: int = 0
    cause: str = ""
    rate: float | None = None
    phase: str = ""
    robot: str = ""
    trial: str = ""
    safety_hold: bool = False
    ran: Literal["", "incumbent", "candidate"] = ""
