"""A composition: a task and the phases that solve it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import pydantic
from pydantic import Field

from skill_marshal_core.composition.phase import MAX_CONDITIONS as MAX_CONDITIONS
from skill_marshal_core.composition.phase import Conditions as Conditions
from skill_marshal_core.composition.phase import Phase as Phase
from skill_marshal_core.composition.planned import PlannedStep
from skill_marshal_core.composition.routes import END, check_routes
from skill_marshal_core.composition.scenarios import MAX_SCENARIOS, task_under
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.files import shipped
from skill_marshal_core.schema import ExtendedDocument, Name, is_yaml_path, read_yaml, shipped_names, validate
from skill_marshal_core.tasks.predicates import compile_predicate
from skill_marshal_core.tasks.spec import FindSizes, Task, load_task


class Composition(ExtendedDocument):
    """A task and the phases that solve it, which run in order unless one says otherwise.

    No episode outlasts the task's horizon.

    Attributes:
        repeat: How many times the phases run.
        end: Whether the episode ends with the `last_phase`, or that phase keeps control until the `horizon`.
        scenarios: By name, the keys of the task that each replaces.
    """

    optional_keys = ("scenarios",)

    name: Name
    task: Task
    phases: tuple[Phase, ...] = Field(min_length=1)
    repeat: int = Field(1, ge=1, le=100_000)
    end: Literal["last_phase", "horizon"] = "last_phase"
    scenarios: dict[Name, dict[str, pydantic.JsonValue]] = Field(default_factory=dict, max_length=MAX_SCENARIOS)

    @pydantic.model_validator(mode="after")
    def _check_phases(self) -> Composition:
        names = [phase.name for phase in self.phases]
        for phase in self.phases:
            if names.count(phase.name) > 1:
                raise ValueError(f"two phases are named '{phase.name}'")
            if len(phase.hold) not in (0, self.task.action_size):
                sizes = f"{len(phase.hold)} values, but an action has {self.task.action_size}"
                raise ValueError(f"phase '{phase.name}': 'hold' has {sizes}")
            if phase.call and self.end == "horizon" and (phase is self.phases[-1] or END in phase.jumps):
                raise ValueError(
                    f"phase '{phase.name}' has a call, which cannot keep control until the horizon; "
                    "with 'end: horizon' another phase must follow it"
                )
            try:
                for text in phase.predicates:
                    compile_predicate(text, self.task.layout)
                if not phase.skill:
                    PlannedStep(self.task, phase)
            except ValueError as error:
                raise ValueError(f"phase '{phase.name}': {error}") from None
        if not self.skills:
            raise ValueError("no phase has a 'skill'")
        check_routes(self.phases)
        return self

    @pydantic.model_validator(mode="after")
    def _check_scenarios(self) -> Composition:
        for name, scenario in self.scenarios.items():
            try:
                task_under(self.task, scenario)
            except ValueError as error:
                raise ValueError(f"scenario '{name}': {error}") from None
        return self

    def under(self, scenario: Mapping[str, Any]) -> Composition:
        """The same phases on the task that `scenario` makes, with no scenarios of their own."""
        return self.model_copy(
            update={"task": task_under(self.task, scenario) if scenario else self.task, "scenarios": {}}
        )

    @property
    def jumps(self) -> bool:
        """Whether its phases may run out of order."""
        return any(phase.jumps for phase in self.phases)

    @property
    def skills(self) -> list[str]:
        """The skills that it uses, in order of first use."""
        return list(dict.fromkeys(phase.skill for phase in self.phases if phase.skill))


def atomic(task: Task, skill: str = "atomic") -> Composition:
    """The composition in which one skill drives the whole episode."""
    return Composition(name=task.name, task=task, phases=(Phase(name="atomic", skill=skill),))


def build_composition(
    data: dict[str, Any], source: str, folder: Path = Path(), find_sizes: FindSizes | None = None, held: bool = False
) -> Composition:
    """Validates parsed YAML. `folder`, `find_sizes` and `held` are for its task, as in `load_task`."""
    if "phases" not in data and data.keys() & {"environment", "base"}:
        raise MarshalError(Code.BAD_CONFIG, f"{source} is a task; this takes a composition, which has 'phases'")
    if "task" in data:
        try:
            data = {**data, "task": load_task(data["task"], folder, find_sizes, held)}
        except MarshalError as error:
            raise MarshalError(error.code, f"{source}: {error}") from None
    return validate(Composition, data, source)


def load_composition_file(path: Path, held: bool = False) -> Composition:
    return build_composition(read_yaml(path), str(path), path.parent, held=held)


def load_composition(reference: str, held: bool = False) -> Composition:
    """A composition from a shipped name or a YAML file's path. `held` is for its task, as in `load_task`."""
    if is_yaml_path(reference):
        return load_composition_file(Path(reference), held)
    if reference not in shipped_names("compositions"):
        raise MarshalError(Code.UNKNOWN_COMPOSITION, unknown("composition", reference, shipped_names("compositions")))
    return load_composition_file(shipped("config", "compositions", f"{reference}.yaml"))
