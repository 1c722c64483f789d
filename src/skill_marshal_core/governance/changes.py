"""What a person, or the monitor, can ask of the library's one writer."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from skill_marshal_core.composition.spec import Composition
from skill_marshal_core.tasks.spec import Task


class _Command(BaseModel):
    """`actor` and `reason` are who and why. Both go into the decision."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    actor: str = ""
    reason: str = ""


class FirstVersion(BaseModel):
    """A skill's first ECM file. `task` is its home task, where that is neither shipped nor deployed."""

    model_config = _Command.model_config

    skill: str
    content: bytes
    label: str
    task: Task | None = None


class Adopt(_Command):
    """Adds skills and compositions with no probe. It never replaces one."""

    kind: Literal["adopt"] = "adopt"
    skills: tuple[FirstVersion, ...] = ()
    compositions: tuple[Composition, ...] = ()


class Review(_Command):
    """A person's answer on an accepted proposal that awaits approval, or on an inconclusive one."""

    kind: Literal["review"] = "review"
    proposal_id: str
    approve: bool


class Rollback(_Command):
    """Returns to `generation`, or with 0 to the release before this one."""

    kind: Literal["rollback"] = "rollback"
    generation: int = 0
    abort_episode: bool = False
    evidence: dict[str, object] = Field(default_factory=dict)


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


Command = Annotated[Adopt | Review | Rollback | Pause | Anchor | Pardon, Field(discriminator="kind")]
