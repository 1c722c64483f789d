"""Finds the features that a candidate leaves, at the start of a later phase, outside what its reference gave."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import MarshalError
from skill_marshal_core.evaluation.evidence import Comparison
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.sim.observing import observations

SEEDS = 32
_FEWEST_ARRIVALS, _SHOWN = 3, 6
_LEAST_SHARE = 0.4
"""Equal arms also stray now and then, since a range is only that of a few episodes."""


class Stray(NamedTuple):
    """One value of a feature, over the episodes that reached a phase.

    Attributes:
        reference: The lowest, the median and the highest.
        share: Of the candidate's episodes, those outside the reference's range.
        distance: How far outside they are on average, as a share of the feature's range over whole episodes.
    """

    name: str
    reference: tuple[float, ...]
    candidate: tuple[float, ...]
    share: float
    distance: float

    @property
    def bars(self) -> list[tuple[float, float]]:
        """The start and the length of both ranges, in percent of the span that holds them."""
        ranges = np.array([self.reference, self.candidate])[:, ::2]
        places = 100 * (ranges - ranges.min()) / np.ptp(ranges)
        return [(low, high - low) for low, high in places.tolist()]


class HandOver(NamedTuple):
    """The start of one phase. `arrivals` counts the episodes of each arm, and `strays` has the furthest first."""

    phase: str
    arrivals: tuple[int, int]
    strays: list[Stray]

    @property
    def features(self) -> list[str]:
        """The names of those that strayed, the furthest first."""
        return list(dict.fromkeys(each.name.partition("[")[0] for each in self.strays))


class HandOvers(NamedTuple):
    """Those of one comparison, or the obstacle to finding them."""

    phases: list[HandOver]
    obstacle: str = ""


def hand_overs_of(comparison: Comparison, objects: ObjectStore) -> HandOvers:
    """Runs both arms again on `SEEDS` seeds, the comparison's first, if the candidate has several phases."""
    arms = comparison.reference, comparison.candidate
    if len(comparison.candidate.composition.phases) < 2:
        return HandOvers([])
    seeds = np.array(list(dict.fromkeys([*comparison.seeds, *range(SEEDS)]))[:SEEDS])
    try:
        programs = [arm.lineup.load(objects) for arm in arms]
        if any(program.shared for program in programs):
            return HandOvers([], "a policy server may be driving a robot, so it is not asked again")
        old, new = (list(observations(program, seeds, comparison.engine)) for program in programs)
    except MarshalError as error:
        return HandOvers([], error.message)
    found, travelled = [], np.ptp(np.concatenate([seen for seen, _ in old]), axis=0) if old else np.zeros(0)
    for phase in programs[1].composition.phases[1:]:
        before, after = (_arrivals(*each, phase.name) for each in zip(programs, (old, new), strict=True))
        if len(before) >= _FEWEST_ARRIVALS and len(after):
            names = programs[1].ecms[phase.skill].contract.state_features if phase.skill else programs[1].features_read
            strays = [each for name in sorted(names) for each in _strays(programs[1], name, before, after, travelled)]
            strays.sort(key=lambda each: -each.distance)
            found.append(HandOver(phase.name, (len(before), len(after)), strays[:_SHOWN]))
    return HandOvers(found)


def _arrivals(program: Program, episodes: list[tuple[np.ndarray, np.ndarray]], phase: str) -> np.ndarray:
    """The observation with which each episode first entered `phase`."""
    positions = [number for number, each in enumerate(program.composition.phases) if each.name == phase]
    return np.array([row for seen, phases in episodes for row in seen[np.isin(phases, positions)][:1]])


def _strays(program: Program, name: str, before: np.ndarray, after: np.ndarray, travelled: np.ndarray) -> list[Stray]:
    where, found = program.task.layout.slices[name], []
    scale = max(travelled[where].max(), 1e-9)
    for index, (old, new) in enumerate(zip(before[:, where].T, after[:, where].T, strict=True)):
        outside = abs(new - new.clip(old.min(), old.max()))
        if (share := float((outside > 0).mean())) >= _LEAST_SHARE:
            ends = (tuple(np.percentile(each, [0, 50, 100]).tolist()) for each in (old, new))
            label = name if where.stop - where.start == 1 else f"{name}[{index}]"
            found.append(Stray(label, next(ends), next(ends), share, float(outside.mean() / scale)))
    return found
