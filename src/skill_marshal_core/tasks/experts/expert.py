"""Lets a task's scripted expert drive episodes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from skill_marshal_core.arrays import Array, namespace, place
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.tasks.driver import Turn
from skill_marshal_core.tasks.experts import nut_assembly, peg_in_hole, pick, stack
from skill_marshal_core.tasks.experts.place import CAN_SCRIPT, MULTI_SCRIPT
from skill_marshal_core.tasks.experts.script import Script
from skill_marshal_core.tasks.spec import Task

SCRIPTS: dict[str, Script] = {
    "Lift": pick.SCRIPT,
    "PickPlaceCan": CAN_SCRIPT,
    "Stack": stack.SCRIPT,
    "NutAssemblySquare": nut_assembly.SCRIPT,
    "PickPlace": MULTI_SCRIPT,
    "TwoArmPegInHole": peg_in_hole.SCRIPT,
}


@dataclass(frozen=True)
class Expert:
    """Drives whole episodes of `task` by its script. A `noisy` one aims off by an amount that each seed draws once."""

    task: Task
    noisy: bool = False

    def __post_init__(self) -> None:
        if self.task.environment not in SCRIPTS:
            cause = f"no expert ships for {self.task.environment}, only for {', '.join(SCRIPTS)}; use --atomic FILE"
            raise MarshalError(Code.BAD_CONFIG, cause)

    def start(self, seeds: np.ndarray, like: Array) -> _ExpertRun:
        script = SCRIPTS[self.task.environment]
        errors = np.zeros((len(seeds), 3))
        if self.noisy:
            errors[:] = [np.random.default_rng([seed, 0, 2]).normal(0, script.sloppy, 3) for seed in seeds]
        return _ExpertRun(self.task, script, place(errors, like))


class _ExpertRun:
    def __init__(self, task: Task, script: Script, errors: Array) -> None:
        self._layout, self._script, self._errors = task.layout, script, errors
        self._phase = place(np.zeros(len(errors), np.int64), errors)

    def act(self, features: Array, active: Array) -> Turn:
        xp = namespace(features)
        actions = xp.clip(self._script.act(self._layout.split(features), self._errors), -1.0, 1.0)
        never = xp.zeros_like(active)
        return Turn(actions, never, never, self._phase)
