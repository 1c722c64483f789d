"""The record of a batch of episodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Episodes:
    """The results of a batch of episodes. Each array has one entry for each seed, in the order given.

    Attributes:
        reward: The sum of robosuite's shaped reward over the steps that ran. Zero for a matched task.
        steps: Control steps simulated.
        phase: The last phase reached, counted on through every round.
        peak_force: The largest force of one contact on a robot or its tool in any substep, in newtons.
        peak_speed: The highest speed of a hand over one control step, in metres a second.
        broken: The policy gave NaN, which ended the episode.
    """

    seeds: np.ndarray
    success: np.ndarray
    reward: np.ndarray
    steps: np.ndarray
    phase: np.ndarray
    peak_force: np.ndarray
    peak_speed: np.ndarray
    broken: np.ndarray

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, rows: slice | np.ndarray) -> Episodes:
        return Episodes(**{field.name: getattr(self, field.name)[rows] for field in fields(self)})

    @property
    def successes(self) -> int:
        return int(self.success.sum())

    @classmethod
    def join(cls, parts: Sequence[Episodes]) -> Episodes:
        return cls(**{f.name: np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(cls)})

    def to_json(self) -> dict[str, list[Any]]:
        return {field.name: getattr(self, field.name).tolist() for field in fields(self)}

    @classmethod
    def from_json(cls, data: dict[str, list[Any]]) -> Episodes:
        return cls(**{field.name: np.array(data[field.name]) for field in fields(cls)})


NO_EPISODES = Episodes(*(np.zeros(0, kind) for kind in (np.int64, bool, float, np.int64, np.int64, float, float, bool)))
