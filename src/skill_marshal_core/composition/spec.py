"""A composition: a task and the phases that solve it."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.files import shipped
from skill_marshal_core.schema import Document, ExtendedDocument, Name, is_yaml_path, read_yaml, shipped_names, validate
from skill_marshal_core.tasks.controller import NO_FLAG
from skill_marshal_core.tasks.predicates import compile_predicate
from skill_marshal_core.tasks.spec import FindSizes, Task, load_task

MAX_CONDITIONS = 64

Conditions = Annotated[
    tuple[str, ...],
    pydantic.BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(max_length=MAX_CONDITIONS),
]
"""Predicates that must all hold. One may be written without a list."""


class Phase(ExtendedDocument):
    """The part of a composition in which one skill acts. It lasts at least one control step.

    Attributes:
        until: A predicate on features that hands over to the next phase.
        max_steps: The step budget.
        on_timeout: Whether a budget that runs out before `until` holds hands over, or fails the episode.
        preconditions: They must hold when the phase is about to act for the first time.
        invariants: They must hold before and after each of its actions.
        hold: The action while a skill with a delay makes its first plan. A value is a number, or `last` to repeat it.
    """

    optional_keys = ("preconditions", "invariants", "hold")

    name: Name
    skill: Name
    until: str | None = None
    max_steps: int = Field(100_000, ge=1, le=100_000)
    on_timeout: Literal["next", "fail"] = "next"
    preconditions: Conditions = ()
    invariants: Conditions = ()
    hold: tuple[Annotated[float, NO_FLAG] | Literal["last"], ...] = ()

    @property
    def predicates(self) -> list[str]:
        return [*([] if self.until is None else [self.until]), *self.preconditions, *self.invariants]

    @pydantic.model_validator(mode="after")
    def _can_pass(self) -> Phase:
        if self.on_timeout == "fail" and self.until is None:
            raise ValueError(f"phase '{self.name}' has 'on_timeout: fail' and no 'until', so it would always fail")
        return self


class Composition(Document):
    """A task and the phases that solve it, which run in order. No episode outlasts the task's horizon.

    Attributes:
        repeat: How many times the phases run.
        end: Whether the episode ends with the `last_phase`, or that phase keeps control until the `horizon`.
    """

    name: Name
    task: Task
    phases: tuple[Phase, ...] = Field(min_length=1)
    repeat: int = Field(1, ge=1, le=100_000)
    end: Literal["last_phase", "horizon"] = "last_phase"

    @pydantic.model_validator(mode="after")
    def _check_phases(self) -> Composition:
        names = [phase.name for phase in self.phases]
        for phase in self.phases:
            if names.count(phase.name) > 1:
                raise ValueError(f"two phases are named '{phase.name}'")
            if len(phase.hold) not in (0, self.task.action_size):
                sizes = f"{len(phase.hold)} values, but an action has {self.task.action_size}"
                raise ValueError(f"phase '{phase.name}': 'hold' has {sizes}")
            try:
                for text in phase.predicates:
                    compile_predicate(text, self.task.layout)
            except ValueError as error:
                raise ValueError(f"phase '{phase.name}': {error}") from None
        return self

    @property
    def skills(self) -> list[str]:
        """The skills that it uses, in order of first use."""
        return list(dict.fromkeys(phase.skill for phase in self.phases))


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
