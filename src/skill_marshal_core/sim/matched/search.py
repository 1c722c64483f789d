"""Finds the sources of an environment's features, by comparing them with MuJoCo's quantities in many states."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

import mujoco
import numpy as np

from skill_marshal_core.sim.scene.reader import index_of
from skill_marshal_core.tasks import geometry
from skill_marshal_core.tasks.features import Layout
from skill_marshal_core.tasks.rules.base import State
from skill_marshal_core.tasks.rules.matched import Matched
from skill_marshal_core.tasks.rules.sources import JointValue, Pose, Source, Sources

TOLERANCE = 1e-5
"""robosuite rounds some quaternions, and poses in the hand's frame, to float32."""
_EXACT = 3e-7
"""A source within this ends the search. Two frames of a model may differ by less than `TOLERANCE`."""
_XYZ, _XYZW, _WXYZ = (0, 1, 2), (0, 1, 2, 3), (3, 0, 1, 2)


class Samples(NamedTuple):
    """States of robosuite's own model in the order visited, with what it observed in each.

    Attributes:
        resets: (n,) The state is an episode's first.
        features: By name, (n, size) each.
    """

    state: State
    resets: np.ndarray
    features: dict[str, np.ndarray]


def find_sources(model: mujoco.MjModel, hands: Sequence[tuple[str, str]], samples: Samples) -> Sources:
    """The sources of each feature that has any.

    Args:
        hands: Each hand's site and body.
        samples: In the last two, every joint should be far from where it starts.
    """
    search = _Search(model, hands, samples)
    return {name: sources for name, values in samples.features.items() if (sources := search.explain(values))}


class _Search:
    """Lists the sources that fit the last sample, and takes the one that fits all samples best."""

    def __init__(self, model: mujoco.MjModel, hands: Sequence[tuple[str, str]], samples: Samples) -> None:
        self._rules, self._samples = Matched(index_of(model, Matched, (), {}), Layout({})), samples
        self._poses = list(_poses(model))
        earlier = State(*(np.roll(array, 1, axis=0) for array in samples.state))
        self._before = {pose.body: self._rules.pose(earlier, pose.body) for pose in self._poses}
        by_site = {pose.site: pose for pose in self._poses}
        self._hands = [(by_site[site], axes) for site, body in hands for axes in (Pose(body), by_site[site])]
        self._positions = self._last_values(Source("position", _XYZ))
        self._quaternions = self._last_values(Source("quaternion", _XYZW))

    def explain(self, values: np.ndarray) -> tuple[Source, ...]:
        """The sources whose concatenation is `values` (n, size), or none."""
        sources: list[Source] = []
        while values.shape[1]:
            source = self._best(values)
            if source is None:
                return ()
            values = values[:, len(source.columns) :]
            if sources and source.pose is None and sources[-1].quantity == source.quantity:
                source = dataclasses.replace(source, columns=sources.pop().columns + source.columns)
            sources.append(source)
        return tuple(sources)

    def _value(self, source: Source) -> np.ndarray:
        value = self._rules.value(source, self._samples.state, self._before)
        return np.where(source.late & self._samples.resets[:, None], 0.0, value)

    def _last_values(self, kind: Source) -> dict[bool, np.ndarray]:
        """For every pose, the last sample of a `kind` of source, by whether it is `late`."""
        return {
            late: np.array([self._value(dataclasses.replace(kind, pose=pose, late=late))[-1] for pose in self._poses])
            for late in (False, True)
        }

    def _best(self, values: np.ndarray) -> Source | None:
        """The source of the first columns of `values`, or None."""
        best, least = None, TOLERANCE
        for source in self._candidates(values[-1]):
            if (error := self._error(source, values[:, : len(source.columns)])) < least:
                best, least = source, error
            if least <= _EXACT:
                break
        return best

    def _error(self, source: Source, wanted: np.ndarray) -> float:
        # A flag that no sample raises would pass for a coordinate of anything that stands still.
        if not wanted.any() or (len(source.columns) == 1 and np.ptp(wanted) <= TOLERANCE):
            return np.inf
        found = self._value(source)
        if source.positive:
            undecided = abs(found[:, source.columns.index(3)]) <= TOLERANCE
            found = np.where((undecided & (geometry.dot(found, wanted) < 0))[:, None], -found, found)
        return float(abs(found - wanted).max())

    def _candidates(self, wanted: np.ndarray) -> Iterator[Source]:
        """The sources whose last value is the start of `wanted`, the plainest first."""
        state = self._samples.state
        joints = (state.qpos, state.qvel, state.qacc, np.sin(state.qpos), np.cos(state.qpos))
        for quantity, array in zip(get_args(JointValue), joints, strict=True):
            yield from (Source(quantity, (int(at),)) for at in np.flatnonzero(_near(array[-1, :, None], wanted[0])))
        if len(wanted) >= 4:
            yield from self._orientations(wanted[:4])
        if len(wanted) >= 3:
            yield from self._places(wanted[:3], _XYZ)
        for axis in _XYZ:
            yield from self._places(wanted[:1], (axis,))

    def _places(self, wanted: np.ndarray, columns: tuple[int, ...]) -> Iterator[Source]:
        points = self._positions[False][:, columns]
        yield from (Source("position", columns, pose) for pose in self._where(_near(points, wanted)))
        for end, start in np.argwhere(_near(points[:, None] - points, wanted)):
            yield Source("position", columns, self._poses[end], self._poses[start])
        for origin, axes in self._hands:
            for late, positions in self._positions.items():
                gaps = positions - self._positions[False][self._poses.index(origin)]
                for pose in self._where(_near(geometry.rotate(self._inverse(axes), gaps)[:, columns], wanted)):
                    yield Source("position", columns, pose, origin, axes, late=late)

    def _orientations(self, wanted: np.ndarray) -> Iterator[Source]:
        for axes, late in [(None, False), *((axes, late) for _, axes in self._hands for late in (False, True))]:
            found = self._quaternions[late]
            found = geometry.multiply(self._inverse(axes), found) if axes else found
            for columns in (_XYZW, _WXYZ):
                for pose in self._where(_near(found[:, columns], wanted) | _near(-found[:, columns], wanted)):
                    for positive in (True, False):
                        yield Source("quaternion", columns, pose, None, axes, positive, late)

    def _inverse(self, axes: Pose) -> np.ndarray:
        return np.asarray(geometry.conjugate(self._quaternions[False][self._poses.index(axes)]))

    def _where(self, flags: np.ndarray) -> list[Pose]:
        return [self._poses[number] for number in np.flatnonzero(flags)]


def _near(values: np.ndarray, wanted: np.ndarray | float) -> np.ndarray:
    return np.asarray((abs(values - wanted) <= TOLERANCE).all(axis=-1))


def _poses(model: mujoco.MjModel) -> Iterator[Pose]:
    """The frames of every body that has a name, and of its sites and geoms."""
    bodies = [model.body(number).name for number in range(model.nbody)]
    yield from map(Pose, filter(None, bodies))
    sites = [(site, site.name) for site in map(model.site, range(model.nsite))]
    for part, site in sites + [(model.geom(number), "") for number in range(model.ngeom)]:
        if body := bodies[part.bodyid[0]]:
            yield Pose(body, site, tuple(part.pos.tolist()), tuple(geometry.from_mujoco(part.quat).tolist()))
