"""Trains the networks under `skills/` for the tasks named, or for all: `make skills`.

Each is distilled from its task's scripted expert over whole episodes, so that it can also be probed alone. Only those
of `pick_place_multi` know one object each. Every file's header holds its recipe.
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np

from skill_marshal_core.composition.spec import Composition, atomic, load_composition
from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.files import shipped_skill, write_file
from skill_marshal_core.schema import shipped_names
from skill_marshal_core.tasks.geometry import multiply
from skill_marshal_core.tasks.spec import Task, load_task
from skill_marshal_core.training.distil import Recipe, distil
from skill_marshal_core.training.job import Job
from skill_marshal_core.training.teachers import Teacher, shipped_teacher
from skill_marshal_core.training.workbench import Workbench, open_workbench

HAND = ("robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos", "robot0_gripper_qvel")
FEATURES = {"pick": (*HAND, "cube_quat", "gripper_to_cube_pos")}
WHOLE_EPISODES = {"rounds": 4, "updates": 1500}
SPECIALISING = {"rounds": 1, "updates": 400, "episodes": 96, "learning_rate": 5e-4}
ONE_OBJECT_EACH = {"rounds": 4, "updates": 1200, "episodes": 32, "other_phases": 0}

BY_EYE = "pick_by_eye"
BY_EYE_TASK = Path(__file__).parents[1] / "examples" / f"{BY_EYE}.yaml"

PEG_FEATURES = ("hole_pos", "hole_quat", "peg_to_hole", "peg_quat", "angle", "t", "d")
PLAIN = {"plain": True, "hidden": (256, 256), "batch": 256, "learning_rate": 1e-3}
WELL_TRAINED = {"episodes": 24, "rounds": 3}
PEG_RECIPES = {
    "peg_in_hole/reach": {"seed": 2, "episodes": 2, "rounds": 1, "updates": 200},
    "peg_in_hole/grasp": {"seed": 11, **WELL_TRAINED},
    "peg_in_hole/lift": {"seed": 12, **WELL_TRAINED},
    "peg_in_hole/place": {"seed": 13, **WELL_TRAINED},
    "demo/better": {"seed": 1, **WELL_TRAINED},
    "demo/worse": {"seed": 2, "episodes": 2, "rounds": 1, "updates": 40},
    "demo/other_side": {"seed": 14, **WELL_TRAINED},
}


def from_the_other_side(expert: Teacher) -> Teacher:
    """The expert, entering through the plate's other face. That succeeds, but the later skills never saw it."""

    def script(seen: dict[str, np.ndarray]) -> np.ndarray:
        return expert.script({**seen, "hole_quat": multiply(seen["hole_quat"], np.array([1.0, 0.0, 0.0, 0.0]))})

    return Teacher(expert.task, script, "other side")


def peg_skills(task: Task, bench: Workbench) -> dict[str, Ecm]:
    """The first `reach` is weak on purpose, so that the demo has something to improve."""
    expert, ecms = shipped_teacher(task), {}
    for name, settings in PEG_RECIPES.items():
        teacher = from_the_other_side(expert) if name == "demo/other_side" else expert
        label = name.removeprefix("demo/") if name.startswith("demo/") else "first"
        ecms[name] = distil(teacher, Recipe(features=PEG_FEATURES, **PLAIN, **settings), label, bench)
    return ecms


def train(composition: Composition, bench: Workbench) -> None:
    name = composition.name
    if name == "peg_in_hole":
        ecms = peg_skills(composition.task, bench)
    elif name == "pick_place_multi":
        ecms = Job(composition, "distil", settings=ONE_OBJECT_EACH).run(1, "first", bench)
    elif name == BY_EYE:
        ecms = Job(composition, "distil", features=(*composition.task.images, *HAND)).run(1, "first", bench)
    else:
        whole = Job(atomic(composition.task), "distil", features=FEATURES.get(name, ()), settings=WHOLE_EPISODES)
        start = whole.run(1, "whole", bench)["atomic"]
        ecms = Job(composition, "distil", settings=SPECIALISING, start=start).run(2, "first", bench)
    for skill, ecm in ecms.items():
        write_file(shipped_skill(skill), ecm.content)
        print(skill, ecm.id)


def main(names: list[str]) -> None:
    for name in names or [*shipped_names("tasks"), BY_EYE]:
        composition = atomic(load_task(str(BY_EYE_TASK)), f"{name}/main") if name == BY_EYE else load_composition(name)
        with open_workbench(composition.task) as bench:
            train(composition, bench.keeping(None, lambda *progress: print(*progress, flush=True)))


if __name__ == "__main__":
    main(sys.argv[1:])
