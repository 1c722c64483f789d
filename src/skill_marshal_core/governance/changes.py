"""The changes that a person, or the monitor, can ask of the library's one writer."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from skill_marshal_core.composition.spec import Composition
from skill_marshal_core.evaluation.rates import Rate
from skill_marshal_core.tasks.spec import Task

MAX_EXTENSION = 1_000_000
"""The most pairs that one extension may add."""


class _Command(BaseModel):
    """A request for a change. `actor` and `reason` are who asks and why, and both go into the decision."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    actor: str = ""
    reason: str = ""


class FirstVersion(BaseModel):
    """A skill's first ECM file.

    Attributes:
        task: Its home task, where that is neither shipped nor deployed.
        folder: Where the files that it pins lie, unless they were sent ahead.
    """

    model_config = _Command.model_config

    skill: str
    content: bytes
    label: str
    task: Task | None = None
    folder: str = ""


class Adopt(_Command):
    """Adds skills and compositions with no probe. It never replaces one."""

    kind: Literal["adopt"] = "adopt"
    skills: tuple[FirstVersion, ...] = ()
    compositions: tuple[Composition, ...] = ()


class Review(_Command):
    """A person's answer on a proposal that has been judged and waits.

    Attributes:
        force: Promotes an update whose trial still runs, or is suspended.
    """

    kind: Literal["review"] = "review"
    proposal_id: str
    approve: bool
    force: bool = False


class Withdraw(_Command):
    """Ends a proposal that is queued, running or waiting."""

    kind: Literal["withdraw"] = "withdraw"
    proposal_id: str


class Extend(_Command):
    """Queues an inconclusive proposal for up to `pairs` further pairs of the same attempt."""

    kind: Literal["extend"] = "extend"
    proposal_id: str
    pairs: int = Field(ge=1, le=MAX_EXTENSION)


def _split(names: object) -> object:
    return names.replace(",", " ").split() if isinstance(names, str) else names


class ExtendTrial(_Command):
    """Lets a trial go on, with further `pairs` or on further `robots`. Those may be one text, with commas."""

    kind: Literal["extend_trial"] = "extend_trial"
    proposal_id: str
    pairs: int = Field(0, ge=0, le=MAX_EXTENSION)
    robots: Annotated[tuple[str, ...], BeforeValidator(_split)] = ()


class SupplyOutcome(_Command):
    """Says how a trial's episode ended, which its robot could not tell. `episode` is its id, or the start of that."""

    kind: Literal["outcome"] = "outcome"
    episode: str
    success: bool


class Pin(_Command):
    """Keeps a robot on `generation`, or with 0 on the one that it runs. Without `pinned` it ends that."""

    kind: Literal["pin"] = "pin"
    robot: str
    generation: int = 0
    pinned: bool = True


class Rollback(_Command):
    """Returns to `generation`, or with 0 to the release before this one.

    Attributes:
        skill: Undoes only the update that brought this skill's version.
        update: Undoes only the update that made this generation.
        force: Allows a mix of versions that was never probed, where approval is required.
        dry_run: Only says what would happen, in a decision that is not stored.
    """

    kind: Literal["rollback"] = "rollback"
    generation: int = 0
    abort_episode: bool = False
    evidence: dict[str, object] = Field(default_factory=dict)
    skill: str = ""
    update: int = 0
    force: bool = False
    dry_run: bool = False


class Retire(_Command):
    """Takes a composition, or a skill that none uses, out of the release."""

    kind: Literal["retire"] = "retire"
    name: str


class Revise(_Command):
    """Replaces the task of the same name.

    Attributes:
        rates: The release's success under both tasks, by the key of each lineup. `revision.measured` fills it in.
        dry_run: Only says what would happen, in a decision that is not stored.
    """

    kind: Literal["revise"] = "revise"
    task: Task
    rates: dict[str, Rate] = Field(default_factory=dict)
    dry_run: bool = False


class Pause(_Command):
    """Stops or resumes activations. Probes and rollbacks go on."""

    kind: Literal["pause"] = "pause"
    paused: bool


class Anchor(_Command):
    """Names the release that every later candidate must also pass against."""

    kind: Literal["anchor"] = "anchor"
    generation: int


class Pardon(_Command):
    """Lifts the quarantine of an ECM or a composition, named by the start of its id."""

    kind: Literal["pardon"] = "pardon"
    object_id: str


Command = Annotated[
    Adopt | Review | Withdraw | Extend | ExtendTrial | SupplyOutcome | Pin | Rollback | Retire | Revise | Pause | Anchor
    | Pardon,
    Field(discriminator="kind"),
]  # fmt: skip
