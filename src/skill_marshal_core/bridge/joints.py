"""The newest values on one `JointState` topic, and how old they really are."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_MOVING = 1e-4
"""The speed, in m/s or rad/s, above which a joint's position cannot stay the same to the last bit."""


class Reading(NamedTuple):
    """One field of one joint, and when it was true on the steady clock."""

    value: float
    time: float


class _Unchanged(NamedTuple):
    """A joint's position and velocity, and the first and last stamps that they came with."""

    state: tuple[float, float]
    first: float
    last: float

    @property
    def frozen_seconds(self) -> float:
        return self.last - self.first if abs(self.state[1]) > _MOVING else 0.0


class JointTable:
    """Keeps the newest reading of each joint on a topic. Several messages may each bring some of the joints.

    Args:
        span: The seconds over which `derived_velocity` is taken from positions.

    Attributes:
        readings: By field and joint name.
    """

    def __init__(self, span: float) -> None:
        self.readings: dict[tuple[str, str], Reading] = {}
        self._span = span
        self._trails: dict[str, deque[tuple[float, float]]] = defaultdict(deque)
        self._unchanged: dict[str, _Unchanged] = {}
        self._companions: dict[str, Sequence[str]] = {}

    def put(self, names: Sequence[str], fields: Mapping[str, Sequence[float]], time: float, stamp: float) -> None:
        """Stores a message. A field that has no value for each name is skipped.

        Args:
            time: When it was true, on the steady clock.
            stamp: The same in seconds of the robot's own clock, which may be a simulator's.
        """
        fields = {field: values for field, values in fields.items() if len(values) == len(names)}
        if (positions := fields.get("position")) is not None:
            fields["derived_velocity"] = [self._slope(name, stamp, positions[i]) for i, name in enumerate(names)]
            for name, state in zip(names, zip(positions, fields.get("velocity", ()), strict=False), strict=False):
                before = self._unchanged.get(name)
                first = min(before.first, stamp) if before and before.state == state else stamp
                self._unchanged[name], self._companions[name] = _Unchanged(state, first, stamp), names
        for field, values in fields.items():
            self.readings.update({(field, name): Reading(values[i], time) for i, name in enumerate(names)})

    def frozen(self, name: str, seconds: float) -> str | None:
        """The joint that shows `name`'s values to be old ones under new stamps, if there is one.

        Such a joint has had a velocity, and yet the same position, for longer than `seconds`. It is `name` itself, or
        another joint of a message in which nothing has changed for as long.
        """
        if name not in self._unchanged:
            return None
        message = {each: self._unchanged[each] for each in self._companions[name]}
        suspects = message if all(each.last - each.first > seconds for each in message.values()) else [name]
        return next((each for each in suspects if message[each].frozen_seconds > seconds), None)

    def _slope(self, name: str, stamp: float, position: float) -> float:
        trail = self._trails[name]
        while trail and trail[-1][0] >= stamp:
            trail.pop()
        trail.append((stamp, position))
        while len(trail) > 2 and (stamp - trail[1][0] > 0.9 * self._span or math.isnan(trail[0][1])):
            trail.popleft()
        return (position - trail[0][1]) / (stamp - trail[0][0]) if len(trail) > 1 else 0.0
