"""One task's recorded episodes, checked to be whole and paired."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from skill_marshal_core.study.cells import (
    EXPERIMENTS,
    Cell,
    atomic_cell,
    atomic_cells,
    paired_cell,
    paired_cells,
    subset_cells,
)

_NAMED = 8
"""The most faults that one message lists."""


class Rows(NamedTuple):
    """A cell as it was read: its `program`, which may be empty, and each seed's success and reward."""

    program: str
    episodes: dict[int, tuple[int, float]]


class Update(NamedTuple):
    """A swap of one ECM: the `old` version's composition is offered the `new` version's ECM for one phase."""

    phase: str
    old: str
    new: str

    @property
    def atomic(self) -> tuple[Cell, Cell]:
        """The cells in which the old and the new ECM each run alone."""
        return atomic_cell(self.phase, self.old), atomic_cell(self.phase, self.new)

    @property
    def composed(self) -> tuple[Cell, Cell]:
        """The cells of the composition before and after the swap."""
        return paired_cell(self.phase, self.old, self.old), paired_cell(self.phase, self.old, self.new)


class Outcomes:
    """One task's recorded successes and rewards, by cell.

    Building one raises `ValueError` for a missing cell or an unpaired seed.

    Attributes:
        phases: Those with atomic cells.
        swapped: Those with a swap matrix.
        pairs: The primary and alternative of each set of swap subsets, which are subsets of `subset_phases`.
        success: Each cell's 0 or 1 for each seed, in the seeds' order.
        reward: Likewise. It is empty if the file has no rewards.
        program: Equal for cells that the file marks as the same ECMs, and for no others.
    """

    def __init__(self, task: str, cells: Mapping[Cell, Rows]) -> None:
        self.task = task
        atomic, paired, subset = ([cell for cell in cells if cell.experiment == each] for each in EXPERIMENTS)
        self.versions = list(dict.fromkeys(name for cell in cells for name in (cell.primary, cell.alternative)))
        self.phases, self.swapped, self.subset_phases = _phases(atomic + paired), _phases(paired), _phases(subset)
        self.pairs = list(dict.fromkeys((cell.primary, cell.alternative) for cell in subset))
        self._refuse("lacks the cell", (str(cell) for cell in self._expected() if cell not in cells))
        if not atomic or len(self.versions) < 2:
            raise ValueError(f"task '{task}' needs the atomic cells of at least two versions")
        for experiment in filter(None, (atomic, paired, subset)):
            self._refuse("is not paired:", _unpaired(experiment, cells))

        self.program = {cell: (cell.experiment, rows.program or cell) for cell, rows in cells.items()}
        seeds = {cell: sorted(rows.episodes) for cell, rows in cells.items()}
        table = {cell: np.array([rows.episodes[seed] for seed in seeds[cell]]) for cell, rows in cells.items()}
        self.success = {cell: values[:, 0].astype(np.int64) for cell, values in table.items()}
        self.reward = {cell: values[:, 1] for cell, values in table.items()}
        if all(np.isnan(values).all() for values in self.reward.values()):
            self.reward = {}
        blanks = ((cell, row) for cell, values in self.reward.items() for row in np.flatnonzero(np.isnan(values)))
        self._refuse("lacks the reward of", (f"seed {seeds[cell][row]} in the cell {cell}" for cell, row in blanks))
        first = {self.program[cell]: cell for cell in self.distinct(cells)}
        twins = ((first[self.program[cell]], cell) for cell in cells)
        unlike = (f"{one} and {other}" for one, other in twins if (self.success[one] != self.success[other]).any())
        self._refuse("gives one program different outcomes in the cells", unlike)

    def _expected(self) -> Iterable[Cell]:
        yield from atomic_cells(self.phases, self.versions) + paired_cells(self.swapped, self.versions)
        for pair in self.pairs:
            yield from subset_cells(self.subset_phases, *pair)

    def _refuse(self, fault: str, cases: Iterable[str]) -> None:
        if named := list(itertools.islice(cases, _NAMED + 1)):
            more = "; and more" if len(named) > _NAMED else ""
            raise ValueError(f"task '{self.task}' {fault} {'; '.join(named[:_NAMED])}{more}")

    def rate(self, cell: Cell) -> float:
        return float(self.success[cell].mean())

    def distinct(self, cells: Iterable[Cell]) -> list[Cell]:
        """The first of `cells` for each program."""
        first: dict[object, Cell] = {}
        for cell in cells:
            first.setdefault(self.program[cell], cell)
        return list(first.values())

    def pooled(self, cells: Iterable[Cell]) -> np.ndarray:
        """Successes (programs, seeds), with each program once."""
        return np.array([self.success[cell] for cell in self.distinct(cells)])

    def ecms(self, phase: str) -> list[str]:
        """A phase's distinct ECMs, each under the first version that has it."""
        return [cell.primary for cell in self.distinct(atomic_cells([phase], self.versions))]

    @property
    def updates(self) -> list[Update]:
        """Each single-phase swap that changes an ECM, once."""
        found: dict[object, Update] = {}
        for phase, (old, new) in itertools.product(self.swapped, itertools.permutations(self.versions, 2)):
            before, after = (self.program[cell] for cell in Update(phase, old, new).composed)
            if before != after:
                found.setdefault((before, after), Update(phase, old, new))
        return list(found.values())


def _phases(cells: Sequence[Cell]) -> list[str]:
    return list(dict.fromkeys(phase for cell in cells for phase in sorted(cell.phases)))


def _unpaired(experiment: Sequence[Cell], cells: Mapping[Cell, Rows]) -> Iterable[str]:
    """How each cell's seeds differ from those that most cells have."""
    ((usual, _),) = Counter(frozenset(cells[cell].episodes) for cell in experiment).most_common(1)
    for cell in experiment:
        seeds = cells[cell].episodes.keys()
        yield from (f"the cell {cell} lacks seed {seed}" for seed in sorted(usual - seeds))
        yield from (f"the cell {cell} has seed {seed}, which others lack" for seed in sorted(seeds - usual))
