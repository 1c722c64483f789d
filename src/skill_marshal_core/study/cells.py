"""The cells of a study. A cell is one choice of ECMs, run on all of the study's seeds."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

EXPERIMENTS = ("atomic", "paired", "subset")


class Cell(NamedTuple):
    """One entry of an experiment: the `primary` version, with the `alternative`'s ECMs in `phases`.

    In an atomic cell, the ECM of its one phase drives the whole episode alone.
    """

    experiment: str
    primary: str
    alternative: str
    phases: frozenset[str]

    @property
    def swap_set(self) -> str:
        """The names of `phases`, sorted and joined by `+`."""
        return "+".join(sorted(self.phases))

    def __str__(self) -> str:
        versions = f"primary {self.primary}, alternative {self.alternative}"
        return f"{self.experiment} ({versions}, phases {self.swap_set or 'none'})"


def atomic_cell(phase: str, version: str) -> Cell:
    return Cell("atomic", version, version, frozenset([phase]))


def paired_cell(phase: str, primary: str, alternative: str) -> Cell:
    return Cell("paired", primary, alternative, frozenset([phase]))


def atomic_cells(phases: Sequence[str], versions: Sequence[str]) -> list[Cell]:
    return [atomic_cell(*each) for each in itertools.product(phases, versions)]


def paired_cells(phases: Sequence[str], versions: Sequence[str]) -> list[Cell]:
    return [paired_cell(*each) for each in itertools.product(phases, versions, versions)]


def subset_cells(phases: Sequence[str], primary: str, alternative: str) -> Iterator[Cell]:
    """A cell for each subset of `phases` that could be swapped, the empty one first."""
    subsets = (each for size in range(len(phases) + 1) for each in itertools.combinations(phases, size))
    return (Cell("subset", primary, alternative, frozenset(subset)) for subset in subsets)
