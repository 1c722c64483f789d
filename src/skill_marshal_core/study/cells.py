"""The cells of a study, each of which is one program run on the study's seeds."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

EXPERIMENTS = ("atomic", "paired", "subset")


class Cell(NamedTuple):
    """The `primary` version, with the `alternative`'s ECMs in `phases`. An atomic cell is that one ECM alone."""

    experiment: str
    primary: str
    alternative: str
    phases: frozenset[str]

    @property
    def swap_set(self) -> str:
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
    subsets = (each for size in range(len(phases) + 1) for each in itertools.combinations(phases, size))
    return (Cell("subset", primary, alternative, frozenset(subset)) for subset in subsets)
