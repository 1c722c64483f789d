"""Episodes as they stood at the start of a phase, so that another program can go on from there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True, eq=False)
class Snapshots:
    """Episodes just before the first action of a phase. Each array has one row for each snapshot.

    A policy's memory is no part of one, since every phase starts with none.

    Attributes:
        arrays: `seeds`, the `phase` that is about to act, the `steps` taken, and whatever else the rollout loop and
            the world need to go on. It is empty if there is no snapshot.
    """

    arrays: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.arrays.get("seeds", ()))

    def __getitem__(self, rows: slice | np.ndarray) -> Snapshots:
        return Snapshots({name: array[rows] for name, array in self.arrays.items()})

    @property
    def seeds(self) -> np.ndarray:
        return self.arrays.get("seeds", np.zeros(0, np.int64))

    @property
    def steps(self) -> int:
        """The control steps that all of them have behind them."""
        return int(np.sum(self.arrays.get("steps", 0)))

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(array.nbytes for array in self.arrays.values())

    def at(self, *phases: int) -> Snapshots:
        """Those taken at the start of one of `phases`."""
        return self[np.isin(self.arrays.get("phase", ()), phases)]

    @classmethod
    def join(cls, parts: Sequence[Snapshots]) -> Snapshots:
        taken = [part.arrays for part in parts if len(part)]
        return cls({name: np.concatenate([arrays[name] for arrays in taken]) for name in (taken[0] if taken else ())})


NO_SNAPSHOTS = Snapshots({})


class SavingWorld(Protocol):
    """What a world adds to offer snapshots."""

    def save(self, rows: np.ndarray) -> np.ndarray:
        """All that the `rows` need to go on with the same bits, as (rows, size). They have taken at least one step."""

    def load(self, saved: np.ndarray, steps: np.ndarray) -> None:
        """After a reset with the same seeds, puts every row as it was saved after its number of `steps`."""
