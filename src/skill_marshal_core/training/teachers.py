"""Loads the teacher that a distilled skill imitates: a shipped expert, or a script of the user's."""

from __future__ import annotations

import runpy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from skill_marshal_core.arrays import Array, place, to_host
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.sim.action_range import action_range
from skill_marshal_core.tasks.driver import Turn
from skill_marshal_core.tasks.experts.expert import SCRIPTS
from skill_marshal_core.tasks.spec import Task

Act = Callable[[dict[str, np.ndarray]], np.ndarray]
"""Maps named features, each (n, size), to actions (n, action size). It keeps no state."""


@dataclass(frozen=True)
class Teacher:
    """A script as a driver of episodes. `name` stands for it in errors and in the record."""

    task: Task
    script: Act
    name: str

    def start(self, seeds: np.ndarray, like: Array) -> Teacher:
        return self

    def act(self, features: Array, active: Array) -> Turn:
        actions = self._answer(_Seen(self.task.layout.split(to_host(features).astype(float))))
        never = active & ~active
        return Turn(place(actions, features), never, never, never * 0)

    def features_read(self, sample: np.ndarray) -> tuple[str, ...]:
        """The features that the script looks up on `sample` (n, width), in the task's order."""
        seen = _Seen(self.task.layout.split(sample.copy()))
        self._answer(seen)
        return tuple(name for name in self.task.features if name in seen.read)

    def _answer(self, seen: _Seen) -> np.ndarray:
        shape = (_rows(seen), self.task.action_size)
        try:
            actions = np.asarray(self.script(seen), float)
        except Exception as error:
            raise self._refuse(f"raised {type(error).__name__}: {error}") from error
        if actions.shape != shape:
            raise self._refuse(f"gave shape {actions.shape} for {shape[0]} rows of features; expected {shape}")
        if np.isnan(actions).any():
            raise self._refuse("gave NaN")
        return actions.clip(*action_range(self.task))

    def _refuse(self, cause: str) -> MarshalError:
        return MarshalError(Code.BAD_CONFIG, f"the expert {self.name} {cause}")


class _Seen(dict[str, np.ndarray]):
    def __init__(self, features: dict[str, np.ndarray]) -> None:
        super().__init__(features)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise LookupError(unknown("feature", name, self))
        self.read.add(name)
        return super().__getitem__(name)


def _rows(seen: dict[str, np.ndarray]) -> int:
    return len(next(iter(seen.values())))


def shipped_teacher(task: Task, phase: str = "") -> Teacher:
    """The task's scripted expert, or its lesson for `phase`."""
    if task.environment not in SCRIPTS:
        raise MarshalError(
            Code.BAD_CONFIG, f"no expert ships for {task.environment}; give one of your own: --expert FILE.py:FUNCTION"
        )
    script = SCRIPTS[task.environment]
    act = script.lessons.get(phase) or script.lessons.get("*") or script.act
    return Teacher(task, lambda seen: act(seen, np.zeros((_rows(seen), 3))), "shipped")


def load_teacher(task: Task, reference: str) -> Teacher:
    """The function that `FILE.py:FUNCTION` names, by default `act`. The file is run."""
    file, _, name = (reference if ":" in reference else f"{reference}:act").rpartition(":")
    if not Path(file).is_file():
        raise MarshalError(Code.UNREADABLE_FILE, f"{Path(file).absolute()} is no file; expected FILE.py:FUNCTION")
    try:
        functions = {key: value for key, value in runpy.run_path(file).items() if callable(value)}
    except Exception as error:
        raise MarshalError(Code.BAD_FILE, f"{file} raised {type(error).__name__}: {error}") from error
    if name not in functions:
        raise MarshalError(Code.BAD_PARAMETER, f"{file}: {unknown('function', name, functions)}")
    return Teacher(task, functions[name], f"{Path(file).name}:{name}")
