"""Trains some phases of a composition, by either method, from a few plain settings."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from skill_marshal_core.arrays import to_host
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import Composition
from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.errors import BadArgumentError, Code, MarshalError, unknown
from skill_marshal_core.schema import Model, validate
from skill_marshal_core.tasks.spec import Task
from skill_marshal_core.training.distil import distil_phases
from skill_marshal_core.training.imitation import CAMERA_SETTINGS, Lesson, Recipe
from skill_marshal_core.training.sac import SacRecipe, train_sac
from skill_marshal_core.training.teachers import load_teacher, shipped_teacher
from skill_marshal_core.training.workbench import Workbench, episode_seeds

Method = Literal["sac", "distil"]
PAPER_SEEDS = (42, 7, 123, 2024)


def _no_incumbent(skill: str) -> Ecm:
    raise MarshalError(Code.UNKNOWN_SKILL, f"the skill '{skill}' takes part, and has no ECM")


@dataclass(frozen=True)
class Job:
    """A request to train some phases of a composition. `run` gives one version of them for a seed.

    Attributes:
        phases: The names of the phases to train, or none for all.
        features: What the networks read. By default, what the expert reads, or `plain_features` for SAC.
        settings: Keys of the method's recipe, `SacRecipe` or `Recipe`.
        start: An ECM that every trained skill starts as.
        expert: `FILE.py:FUNCTION`, in place of the shipped expert.
        incumbent: Gives the ECM of a skill that takes part and is not trained.
    """

    composition: Composition
    method: Method
    phases: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    start: Ecm | None = None
    expert: str = ""
    incumbent: Callable[[str], Ecm] = _no_incumbent

    def __post_init__(self) -> None:
        names = [phase.name for phase in self.composition.phases]
        if strangers := [name for name in self.phases if name not in names]:
            raise BadArgumentError(unknown("phase", strangers[0], names))
        if not self.skills:
            raise BadArgumentError(f"phase '{self.phases[0]}' is a planned step, and has no skill to train")
        if self.expert and self.method != "distil":
            raise BadArgumentError("an expert is only for the method 'distil'")
        if self.start and ("hidden" in self.settings or self.features not in ((), self.start.contract.features)):
            kept = ", ".join(self.start.contract.features)
            raise BadArgumentError(f"fine-tuning keeps the ECM's layers and its features, which are {kept}")
        task = self.composition.task
        for name in self.features:
            if name not in (offered := [*task.features, *task.images]):
                raise MarshalError(Code.CONTRACT_MISMATCH, unknown("feature", name, offered))
            if name in task.images and self.features.count(name) > 1:
                raise BadArgumentError(f"the features list '{name}' twice")
        if self._sighted and self.method != "distil":
            raise BadArgumentError("only the method 'distil' trains a network that reads images")

    @property
    def _sighted(self) -> bool:
        features = self.start.contract.features if self.start else self.features
        return any(name in self.composition.task.images for name in features)

    @property
    def skills(self) -> dict[str, int]:
        """The skills to train, in order, each with the number of its first such phase."""
        found: dict[str, int] = {}
        for number, phase in enumerate(self.composition.phases):
            if phase.skill and (phase.name in self.phases or not self.phases):
                found.setdefault(phase.skill, number)
        return found

    def run(self, seed: int, label: str, bench: Workbench) -> dict[str, Ecm]:
        """Trains a new ECM for each skill. The names of the run's checkpoints begin with that of the bench's."""
        return self._sac(seed, label, bench) if self.method == "sac" else self._distil(seed, label, bench)

    def _recipe(self, kind: type[Model], seed: int, features: tuple[str, ...]) -> Model:
        data = {**(CAMERA_SETTINGS if self._sighted else {}), **self.settings, "seed": seed, "features": features}
        return validate(kind, data, f"the settings of {self.method}", Code.BAD_PARAMETER)

    def _sac(self, seed: int, label: str, bench: Workbench) -> dict[str, Ecm]:
        """Trains with SAC phase by phase, each from the hand-overs of those before it."""
        task, trained = self.composition.task, dict[str, Ecm]()
        for skill, number in self.skills.items():
            recipe = self._recipe(SacRecipe, seed, self.features or plain_features(task))
            recipe = recipe.model_copy(update={"goal": recipe.goal or self.composition.phases[number].until})
            lead_in = None
            in_order = {"on_failure": None, "next": ()}
            if phases := tuple(each.model_copy(update=in_order) for each in self.composition.phases[:number]):
                earlier = self.composition.model_copy(update={"phases": phases, "repeat": 1, "end": "last_phase"})
                lead_in = Program(earlier, {name: trained.get(name) or self.incumbent(name) for name in earlier.skills})
            own = dataclasses.replace(bench, checkpoint=bench.checkpoint and Path(f"{bench.checkpoint}.{number}"))
            trained[skill] = train_sac(task, recipe, label, own, self.start, lead_in)
        return trained

    def _distil(self, seed: int, label: str, bench: Workbench) -> dict[str, Ecm]:
        task, lessons = self.composition.task, {}
        own = load_teacher(task, self.expert) if self.expert else None
        sample = to_host(bench.world.reset(episode_seeds(0, 0, 1)).features).astype(np.float64)
        for skill, number in self.skills.items():
            teacher = own or shipped_teacher(task, self.composition.phases[number].name)
            features = self.features or teacher.features_read(sample)
            if not features:
                raise MarshalError(Code.BAD_CONFIG, f"the expert {teacher.name} reads no feature by its name")
            lessons[skill] = Lesson(teacher, features, self.start, teacher.name)
        others = {skill: self.incumbent(skill) for skill in self.composition.skills if skill not in lessons}
        return distil_phases(self.composition, lessons, self._recipe(Recipe, seed, features), label, bench, others)


def plain_features(task: Task) -> tuple[str, ...]:
    """Each of the task's features once, without the accelerations, which are mostly noise."""
    return tuple(name for name in task.features if not name.endswith(("-state", "_acc")))
