"""Distils scripts into networks with DAgger (Ross, Gordon and Bagnell, 2011)."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch

from skill_marshal_core.arrays import Array, namespace, to_host
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import Composition, atomic
from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.policies.surroundings import Images
from skill_marshal_core.sim.episodes import Episodes
from skill_marshal_core.sim.rollout import Moment, rollout
from skill_marshal_core.tasks.driver import Driver, Turn
from skill_marshal_core.training.checkpoint import Checkpoint
from skill_marshal_core.training.imitation import Lesson, Pupil, Recipe
from skill_marshal_core.training.workbench import Workbench, episode_seeds

__all__ = ["Lesson", "Recipe", "distil", "distil_phases"]


def distil(teacher: Driver, recipe: Recipe, label: str, bench: Workbench) -> Ecm:
    """Trains a network to imitate `teacher`, which must keep no state, through whole episodes of its task."""
    lessons = {"atomic": Lesson(teacher, recipe.features)}
    return distil_phases(atomic(teacher.task), lessons, recipe, label, bench)["atomic"]


def distil_phases(
    composition: Composition,
    lessons: Mapping[str, Lesson],
    recipe: Recipe,
    label: str,
    bench: Workbench,
    others: Mapping[str, Ecm] | None = None,
) -> dict[str, Ecm]:
    """Trains an ECM for each skill in `lessons`. They run `composition` together, and learn the states they meet.

    Args:
        others: The ECMs of the skills that have no lesson.
    """
    torch.manual_seed(recipe.seed)
    pupils = {skill: Pupil(lesson, recipe) for skill, lesson in lessons.items()}
    provenance = {"method": "dagger", "engine": bench.engine, **recipe.model_dump(exclude={"features"})}
    terms = {
        skill: [pupil.network.features, pupil.network.parent, lessons[skill].source] for skill, pupil in pupils.items()
    }
    checkpoint = Checkpoint(
        bench.checkpoint, [provenance, terms, composition.id, {skill: ecm.id for skill, ecm in (others or {}).items()}]
    )
    done = 0
    if state := checkpoint.load():
        done = state["rounds"]
        for skill, pupil in pupils.items():
            pupil.restore(state["pupils"][skill])

    def ecms() -> dict[str, Ecm]:
        records = {skill: {**provenance, "skill": skill, "expert": lessons[skill].source} for skill in pupils}
        return {skill: pupil.network.export(label, records[skill]) for skill, pupil in pupils.items()}

    skills = np.array([phase.skill for phase in composition.phases])
    for number in range(done, recipe.rounds):
        program = Program(composition, {**(others or {}), **ecms()})
        untaught = [skill for skill, pupil in pupils.items() if number == 0 and pupil.network.parent is None]
        driver = _Guided(program, {skill: lessons[skill].teacher for skill in untaught})
        seeds = episode_seeds(recipe.seed, number * recipe.episodes, recipe.episodes)
        seen, phases, pictures, success = _gather(bench, driver, seeds, pupils)
        for skill, pupil in pupils.items():
            pupil.study(seen, skills[phases % len(skills)] == skill, pictures.pop(skill))
        checkpoint.save(rounds=number + 1, pupils={skill: pupil.state() for skill, pupil in pupils.items()})
        bench.report(number + 1, recipe.rounds, success)
    return ecms()


class _Guided:
    """A program in which some skills' teachers act in their place.

    Attributes:
        pictures: Each image that a skill reads, at the last observation. Only the rows that were active hold one.
    """

    def __init__(self, program: Program, teachers: Mapping[str, Driver]) -> None:
        self.task, self._program, self._teachers = program.task, program, teachers

    def start(self, seeds: np.ndarray, like: Array) -> _Guided:
        self._machine = self._program.start(seeds, like)
        self._machine.use_images(lambda name, rows: self.pictures[name][rows])
        self.pictures = {
            name: np.zeros((len(seeds), *self.task.images[name].shape), np.uint8) for name in self._program.images_read
        }
        self._runs = {skill: teacher.start(seeds, like) for skill, teacher in self._teachers.items()}
        return self

    def use_images(self, images: Images) -> None:
        self._images = images

    def act(self, features: Array, active: Array) -> Turn:
        for name, pictures in self.pictures.items():
            if len(rows := np.flatnonzero(to_host(active))):
                pictures[rows] = self._images(name, rows)
        turn, phases = self._machine.act(features, active), self._program.composition.phases
        actions = turn.actions
        for number, phase in enumerate(phases):
            if phase.skill in self._runs:
                taught = self._runs[phase.skill].act(features, active).actions
                actions = namespace(features).where((turn.phase % len(phases) == number)[:, None], taught, actions)
        return turn._replace(actions=actions)


def _gather(
    bench: Workbench, driver: _Guided, seeds: np.ndarray, pupils: Mapping[str, Pupil]
) -> tuple[np.ndarray, np.ndarray, dict[str, list[torch.Tensor]], float]:
    """The features that `driver` meets, the phase and each pupil's images at each row, and the share of successes."""
    seen, phases = [], []
    views: dict[str, list[list[torch.Tensor]]] = {skill: [] for skill in pupils}

    def keep(moment: Moment) -> None:
        seen.append(to_host(moment.observed[moment.active]))
        phases.append(to_host(moment.turn.phase[moment.active]))
        present = {name: each[to_host(moment.active)] for name, each in driver.pictures.items()}
        for skill, pupil in pupils.items():
            views[skill].append(pupil.network.shrink(present))

    batches = seeds[:, None] if bench.serial else [seeds]
    played = Episodes.join([rollout(bench.world, driver, batch, watch=keep) for batch in batches])
    pictures = {skill: [torch.cat(each) for each in zip(*steps, strict=True)] for skill, steps in views.items()}
    return np.concatenate(seen), np.concatenate(phases), pictures, played.successes / len(played)
