"""Finds a driver whose successes can show a difference between two engines.

One that always fails, or always succeeds, ends alike on any physics. One near even odds has the most episodes that
a small error would tip either way.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from skill_marshal_core.arrays import Array, place
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.schema import digest_of
from skill_marshal_core.sim.engine import Engine
from skill_marshal_core.tasks.driver import Driver, Run, Turn
from skill_marshal_core.tasks.experts.expert import SCRIPTS, Expert
from skill_marshal_core.tasks.rules import RULES
from skill_marshal_core.tasks.spec import Task, load_task

TELLING = (0.2, 0.8)
"""The success rates of a driver that can serve."""
_FIRST_SPREAD = 0.2
_SEARCH_STEPS = 6
_BIAS_STREAM = 15


def candidates(task: Task, program: Program | None) -> dict[str, Driver]:
    """The drivers at hand, best first, by names that tell them apart: the task's noisy expert, and then `program`."""
    found: dict[str, Driver] = {}
    if task.environment in SCRIPTS:
        shipped = load_task(RULES[task.environment].task)
        if shipped.features.items() <= task.features.items() and shipped.action_size == task.action_size:
            found["the noisy expert"] = Expert(task, noisy=True)
    if program is not None:
        key = digest_of([program.composition.id, {skill: ecm.id for skill, ecm in program.ecms.items()}])
        found[f"{program.composition.name} ({key[:12]})"] = program
    return found


@dataclass(frozen=True)
class Biased:
    """Adds to the actions of `driver` an error that each seed draws once, with the standard deviation `spread`."""

    driver: Driver
    spread: float

    @property
    def task(self) -> Task:
        return self.driver.task

    def start(self, seeds: np.ndarray, like: Array) -> Run:
        size = self.task.action_size
        errors = [np.random.default_rng([seed, 0, _BIAS_STREAM]).normal(0, self.spread, size) for seed in seeds]
        return _BiasedRun(self.driver.start(seeds, like), place(np.array(errors), like))


@dataclass(frozen=True)
class _BiasedRun:
    run: Run
    errors: Array

    def act(self, features: Array, active: Array) -> Turn:
        turn = self.run.act(features, active)
        return turn._replace(actions=turn.actions + self.errors)


def telling(driver: Driver, native: Engine, seeds: np.ndarray) -> Driver:
    """`driver`, with as much bias as brings its success on `native` within `TELLING`.

    Raises:
        MarshalError: It succeeds too seldom as it is, no bias was found, or `native` failed.
    """
    low, high = TELLING
    rate = native.run(driver, seeds).success.mean()
    if rate < low:
        raise MarshalError(Code.PROBE_FAILED, f"it succeeds in {rate:.0%} of episodes, and {low:.0%} are needed")
    if rate <= high:
        return driver
    too_little, too_much = 0.0, None
    for _ in range(_SEARCH_STEPS):
        spread: float = (2 * too_little or _FIRST_SPREAD) if too_much is None else (too_little + too_much) / 2
        biased = Biased(driver, spread)
        rate = native.run(biased, seeds).success.mean()
        if low <= rate <= high:
            return biased
        too_little, too_much = (spread, too_much) if rate > high else (too_little, spread)
    raise MarshalError(Code.PROBE_FAILED, f"no bias on its actions makes it succeed in {low:.0%} to {high:.0%}")
