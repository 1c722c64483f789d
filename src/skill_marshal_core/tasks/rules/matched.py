"""The rules of a matched task, whose features' sources were found by trial against robosuite."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from skill_marshal_core.arrays import Array, constant, namespace
from skill_marshal_core.tasks import geometry
from skill_marshal_core.tasks.features import Layout
from skill_marshal_core.tasks.rules.base import Index, Reading, Rules, State
from skill_marshal_core.tasks.rules.sources import NO_SHIFT, NO_TURN, Pose, Source

BodyPoses = Mapping[str, tuple[Array, Array]]
"""The position (n, 3) and quaternion (n, 4) of some bodies, by name."""


class Matched(Rules):
    """Reads each feature from its sources. There is no reward, and success is left to the task's `goal`."""

    robots = ()
    all_sites = True

    def __init__(self, index: Index, layout: Layout) -> None:
        super().__init__(index, layout)
        self._features = {name: index.sources[name] for name in layout.sizes}
        self._sources = {source for sources in self._features.values() for source in sources}
        self._late = {source.pose.body for source in self._sources if source.late and source.pose}
        self._before: BodyPoses | None = None

    def start(self) -> None:
        super().start()
        self._before = None

    def remember(self, pose: Callable[[str], tuple[Array, Array]]) -> None:
        # Adding zero copies, which matters because an engine writes each state over the last.
        self._before = {body: (pose(body)[0] + 0.0, pose(body)[1]) for body in self._late}

    def judge(self, state: State, robot: dict[str, Array]) -> Reading:
        xp = namespace(state.qpos)
        values = {source: self.value(source, state, self._before) for source in self._sources}
        self.remember(lambda body: self.pose(state, body))
        features = {
            name: xp.concatenate([values[source] for source in sources], axis=1)
            for name, sources in self._features.items()
        }
        zeros = xp.zeros_like(state.qpos[:, 0])
        return Reading(features, zeros, zeros > 0)

    def value(self, source: Source, state: State, before: BodyPoses | None) -> Array:
        """The value (n, columns) of a source. `before` has the poses of the step before, and is None at a reset."""
        xp, columns = namespace(state.qpos), constant(source.columns, state.qpos)
        if source.pose is None:
            if source.quantity in ("sin", "cos"):
                return getattr(xp, source.quantity)(state.qpos[:, columns])
            return getattr(state, source.quantity)[:, columns]
        if source.late and before is None:
            return xp.zeros_like(state.xquat[:, 0, columns])
        then = before if source.late else None
        if source.quantity == "position":
            value = self._position(source.pose, state, then)
            if source.origin:
                value = value - self._position(source.origin, state)
            if source.axes:
                value = geometry.rotate(geometry.conjugate(self._quaternion(source.axes, state)), value)
            return value[:, columns]
        value = self._quaternion(source.pose, state, then)
        if source.axes:
            value = geometry.multiply(geometry.conjugate(self._quaternion(source.axes, state)), value)
        return (geometry.positive(value) if source.positive else value)[:, columns]

    def _position(self, pose: Pose, state: State, then: BodyPoses | None = None) -> Array:
        if pose.site and then is None:
            return state.site_xpos[:, self.index.sites[pose.site]]
        position, quaternion = then[pose.body] if then else self.pose(state, pose.body)
        if pose.shift == NO_SHIFT:
            return position
        return position + geometry.rotate(quaternion, constant(pose.shift, position))

    def _quaternion(self, pose: Pose, state: State, then: BodyPoses | None = None) -> Array:
        _, quaternion = then[pose.body] if then else self.pose(state, pose.body)
        return quaternion if pose.turn == NO_TURN else geometry.multiply(quaternion, constant(pose.turn, quaternion))
