"""The governor's settings. Its ROS parameters and the CLI's flags are made from these fields."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, model_validator

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.evaluation.selectors import SELECTORS
from skill_marshal_core.schema import Document, Name, validate
from skill_marshal_core.sim.engine_names import EngineName

if TYPE_CHECKING:
    Selector = str
else:
    Selector = Literal[tuple(SELECTORS)]

OF_THE_MACHINE = {"workers", "precompute", "niceness", "cluster", "proposal_folders"}
"""The settings that belong to the machine that probes, and not to a library or a proposal."""
OF_THE_FLEET = {"rollout", "trial_robots", "trial_tau", "trial_pairs", "trial_overdue"}
"""The settings that say what may run on which robot, which no proposal may change for itself."""
_NEWER = ("atomic_first", "precompute", "max_slowdown", *OF_THE_FLEET)


class Settings(Document):
    """How proposals are judged, and who lets them go live. `docs/configuration.md` lists the fields."""

    selector: Selector = Field("certified", description="The selector of a proposal that names none.")
    allowed_selectors: tuple[Selector, ...] = Field(
        (), description="Selectors that may activate; any other is a dry run. Empty means `selector` alone."
    )
    tau: float = Field(5.0, ge=0, le=99, description="The loss of success that is tolerated, in points.")

    episodes: int = Field(30, ge=1, le=100_000, description="Episodes in each of the paper's probes.")
    first_seed: int = Field(10_000, ge=0, le=2**40, description="The first seed of the paper's probes.")
    margin: float = Field(10.0, ge=0, le=100, description="The atomic gap, in points, that `hybrid` trusts.")

    alpha: float = Field(0.05, ge=1e-9, le=0.5, description="The risk that `certified` accepts a harmful update.")
    max_pairs: int = Field(4096, ge=1, le=1_000_000, description="Pairs after which `certified` is inconclusive.")
    atomic_first: int = Field(
        2, ge=1, le=100_000, description="Atomic pairs that `certified` runs before its verdict, at most `episodes`."
    )
    min_success: float = Field(10.0, ge=0.1, le=99.9, description="The success rate, in percent, to be shown.")
    max_force: float = Field(0.0, ge=0, le=1e6, description="The limit on a contact force, in N; 0 for none.")
    max_speed: float = Field(0.0, ge=0, le=100, description="The limit on a hand's speed, in m/s; 0 for none.")
    max_duration: float = Field(0.0, ge=0, le=1e5, description="The limit on a success's length, in s; 0 for none.")
    max_slowdown: float = Field(
        0.0, ge=0, le=1000, description="How much longer successes may take on average, in percent; 0 for no limit."
    )

    engine: EngineName = Field("auto", description="What runs the probes.")
    workers: int = Field(0, ge=0, le=1024, description="Cores for probes; 0 for all.")
    precompute: int = Field(
        256, ge=0, le=100_000, description="Episodes of each composition that an idle governor keeps ready; 0 for none."
    )
    niceness: int = Field(10, ge=0, le=19, description="How far probes give way to the machine's other work.")
    cluster: str = Field("", description="The address of a Ray cluster to spread probes over.")
    probe_timeout: float = Field(7200.0, ge=1, le=1e6, description="Seconds that one proposal's probes may take.")
    max_queue: int = Field(1000, ge=1, le=100_000, description="Proposals that may wait for a verdict.")
    proposal_folders: tuple[Annotated[str, Field(min_length=1)], ...] = Field(
        (), description="Folders that a proposal's path may lie in; empty for the usual ones."
    )

    robot: Literal["sim", "external"] = Field("sim", description="Whether the robot is simulated.")
    approval: Literal["auto", "always", "never"] = Field(
        "auto", description="Whether a person approves each activation; `auto` means with an external robot."
    )
    monitor: bool = Field(True, description="Roll back an update that does worse on the robot.")
    monitor_baseline: int = Field(100, ge=1, le=4096, description="Known old outcomes that the monitor needs.")
    monitor_aborts: bool = Field(False, description="Whether the monitor's rollback aborts the running episode.")

    rollout: Literal["immediate", "trial"] = Field(
        "immediate", description="Whether an accepted update goes live at once, or must first pass a trial on robots."
    )
    trial_robots: tuple[Name, ...] = Field(
        (), description="The ids of the robots that run trials. Empty means all, which only simulation allows."
    )
    trial_tau: float = Field(10.0, ge=0, le=99, description="The loss of success that a trial tolerates, in points.")
    trial_pairs: int = Field(200, ge=1, le=10_000, description="Pairs after which a trial waits for a person.")
    trial_overdue: float = Field(
        3600.0, ge=0.1, le=1e7, description="Seconds that a trial at the end of its budget waits for a pair to end."
    )

    @model_validator(mode="after")
    def _check_trial_robots(self) -> Settings:
        if self.rollout == "trial" and self.robot == "external" and not self.trial_robots:
            raise ValueError("with external robots, rollout: trial needs trial_robots, the ids of those that take part")
        return self

    @property
    def needs_approval(self) -> bool:
        return self.approval == "always" or (self.approval == "auto" and self.robot == "external")

    @property
    def atomic_pairs(self) -> int:
        """The atomic pairs that `certified` runs before its verdict."""
        return min(self.atomic_first, self.episodes)

    def portable(self, exclude: Collection[str] = ()) -> dict[str, Any]:
        """The values as JSON. An older release refuses a key that it lacks, so those are left out at their default."""
        usual = {name for name in _NEWER if getattr(self, name) == Settings.model_fields[name].default}
        return self.model_dump(mode="json", exclude=usual.union(exclude))

    def may_activate(self, selector: str) -> bool:
        return selector in (self.allowed_selectors or (self.selector,))

    def pick_selector(self, name: str) -> str:
        """The selector that a request names, or the default."""
        if name and name not in SELECTORS:
            raise MarshalError(Code.BAD_PARAMETER, unknown("selector", name, SELECTORS))
        return name or self.selector


def changed(settings: Settings, changes: Mapping[str, object], source: str) -> Settings:
    """`settings` with some fields replaced. `source` names the changes in an error."""
    return validate(Settings, {**settings.model_dump(), **changes}, source, Code.BAD_PARAMETER) if changes else settings
