"""Trains every network under `skills/`: `make skills`. It takes about three minutes on one core.

Each is distilled from the scripted expert over whole episodes, so each can also be probed alone.
The versions of `reach` differ only in their recipe, which is stored in the file's header.
"""

from __future__ import annotations

import sys

import numpy as np
import torch

from skill_marshal_core.files import shipped, write_file
from skill_marshal_core.tasks.driver import Turn
from skill_marshal_core.tasks.experts.expert import Expert
from skill_marshal_core.tasks.geometry import multiply
from skill_marshal_core.tasks.spec import Task, load_task
from skill_marshal_core.training.distil import Recipe, distil

FEATURES = ("hole_pos", "hole_quat", "peg_to_hole", "peg_quat", "angle", "t", "d")
WELL_TRAINED = {"episodes": 24, "rounds": 3}
RECIPES = {
    "peg_in_hole/reach": {"seed": 2, "episodes": 2, "rounds": 1, "updates": 200},
    "peg_in_hole/grasp": {"seed": 11, **WELL_TRAINED},
    "peg_in_hole/lift": {"seed": 12, **WELL_TRAINED},
    "peg_in_hole/place": {"seed": 13, **WELL_TRAINED},
    "demo/better": {"seed": 1, **WELL_TRAINED},
    "demo/worse": {"seed": 2, "episodes": 2, "rounds": 1, "updates": 40},
    "demo/other_side": {"seed": 14, **WELL_TRAINED},
}


class FromTheOtherSide:
    """The expert, entering through the plate's other face. That succeeds, but the later skills never saw it."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def start(self, seeds: np.ndarray, like: np.ndarray) -> FromTheOtherSide:
        self._expert = Expert(self.task).start(seeds, like)
        return self

    def act(self, features: np.ndarray, active: np.ndarray) -> Turn:
        turned, where = features.copy(), self.task.layout.slices["hole_quat"]
        turned[:, where] = multiply(features[:, where], np.array([1.0, 0.0, 0.0, 0.0]))
        return self._expert.act(turned, active)


def main(names: list[str]) -> None:
    torch.set_num_threads(1)
    task = load_task("peg_in_hole")
    for name in names or RECIPES:
        teacher = FromTheOtherSide(task) if name == "demo/other_side" else Expert(task)
        label = name.removeprefix("demo/") if name.startswith("demo/") else "first"
        ecm = distil(teacher, Recipe(features=FEATURES, **RECIPES[name]), label)
        write_file(shipped("skills", f"{name}.safetensors"), ecm.content)
        print(name, ecm.id)


if __name__ == "__main__":
    main(sys.argv[1:])
