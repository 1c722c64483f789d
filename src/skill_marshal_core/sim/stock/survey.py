"""Asks robosuite what a task offers, so that nobody has to type it."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.scene.store import why_not_shipped
from skill_marshal_core.sim.stock.environment import (
    build_environment,
    feature_sizes,
    make_environment,
    reset_environment,
)
from skill_marshal_core.tasks.spec import Task

_RESETS = 16
"""Some environments offer the features of an object that each reset picks anew. Those are left out."""


class Survey(NamedTuple):
    """The size of an action, and of every observation that all episodes have, by name."""

    action_size: int
    features: dict[str, int]


def survey(task: Task) -> Survey:
    """Finds the action size and the features that `task` offers.

    It builds the task, whatever sizes that lists. One whose start is not a function of the seed is refused.
    """
    env = build_environment(task)
    _check_repeatable(task, env)
    resets = [feature_sizes(env) for _ in range(_RESETS)]
    steady = {name: size for name, size in resets[0].items() if size and all(each.get(name) == size for each in resets)}
    return Survey(env.action_dim, steady)


def check_task(task: Task) -> None:
    """Refuses a task that `survey` refuses, or whose sizes are not robosuite's."""
    _check_repeatable(task, make_environment(task))


def check_own_task(task: Task) -> None:
    """Does `check_task`, unless the shipped rules cover the task. Its cameras' names are checked in either case."""
    if why_not_shipped(task):
        check_task(task)
    elif task.cameras:
        check_cameras(task)


def camera_names(task: Task) -> tuple[str, ...]:
    """The cameras in the scene of `task`, whichever it lists."""
    return tuple(build_environment(task.model_copy(update={"cameras": {}})).sim.model.camera_names)


def check_cameras(task: Task) -> None:
    """Refuses a task that lists a camera which its scene lacks, and names those that it has."""
    _build_once(task.to_bytes())


@functools.cache
def _build_once(stored: bytes) -> None:
    build_environment(Task.model_validate_json(stored))


def _check_repeatable(task: Task, env: Any) -> None:
    first, second = (reset_environment(env, 0) for _ in range(2))
    if unsteady := [name for name in first if not np.array_equal(first[name], second[name], equal_nan=True)]:
        raise MarshalError(
            Code.BAD_CONFIG,
            f"task '{task.name}': '{unsteady[0]}' differs between two resets with one seed, so episodes cannot be "
            f"paired; {task.environment} must draw its random numbers from self.rng",
        )
