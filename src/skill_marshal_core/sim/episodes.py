"""The record of a batch of episodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

_ABSENT = np.zeros(0)


@dataclass(frozen=True, eq=False)
class Episodes:
    """The results of a batch of episodes. Each array has one entry for each seed, in the order given.

    Attributes:
        reward: The sum of robosuite's shaped reward over the steps that ran. Zero for a matched task.
        steps: Control steps simulated.
        phase: The furthest phase reached, counted on through every round.
        peak_force: The largest force of one contact on a robot or its tool in any substep, in newtons.
        peak_speed: The highest speed of a hand over one control step, in metres a second.
        broken: The policy gave NaN, which ended the episode.
        last_phase: The phase that acted last, counted likewise.
        visited: Bit n is set if the n-th phase has acted, in a composition whose phases may run out of order.
        cause: For an episode that did not succeed, what ended it: see `Cause`.
    """

    seeds: np.ndarray
    success: np.ndarray
    reward: np.ndarray
    steps: np.ndarray
    phase: np.ndarray
    peak_force: np.ndarray
    peak_speed: np.ndarray
    broken: np.ndarray
    last_phase: np.ndarray = field(default_factory=lambda: _ABSENT)
    visited: np.ndarray = field(default_factory=lambda: _ABSENT)
    cause: np.ndarray = field(default_factory=lambda: _ABSENT)

    def __post_init__(self) -> None:
        if self.cause is _ABSENT:
            zeros = np.zeros(len(self.seeds), np.int64)
            vars(self).update(last_phase=self.phase, visited=zeros, cause=zeros)

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, rows: slice | np.ndarray) -> Episodes:
        return Episodes(**{each.name: getattr(self, each.name)[rows] for each in fields(self)})

    @property
    def successes(self) -> int:
        return int(self.success.sum())

    @classmethod
    def join(cls, parts: Sequence[Episodes]) -> Episodes:
        return cls(**{f.name: np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(cls)})

    def to_json(self) -> dict[str, list[Any]]:
        return {each.name: getattr(self, each.name).tolist() for each in fields(self)}

    @classmethod
    def from_json(cls, data: dict[str, list[Any]]) -> Episodes:
        return cls(**{each.name: np.array(data[each.name]) for each in fields(cls)})


NO_EPISODES = Episodes(*(np.zeros(0, kind) for kind in (np.int64, bool, float, np.int64, np.int64, float, float, bool)))
