"""Compares what an arm and its gripper were told to do with what they did.

A step is an array of shape (2, 3): a shift in metres, and a turn as a rotation vector.
"""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from skill_marshal_core.bridge.poses import Pose
from skill_marshal_core.bridge.profile import Gripper
from skill_marshal_core.tasks.spec import Controller

_METRES = np.array([[1.0], [0.2]])
"""Turns a step into metres: a turn counts as the way of a point 20 cm from the axis."""

_NOISE = 0.001
"""Metres within which a change of the measured pose may be noise, however steady the pose is."""

_JITTERS = 3
"""Noise keeps a smoothed pose within this many times the pose's mean change in a step."""

_FIRM = 0.002
"""Metres below which a step may be lost to friction."""

_NOTHING = 0.01
"""The share of its commands below which an arm counts as still."""

_SUSTAINED = 0.005
"""Metres that commands must add up to before an arm is expected to move."""


def _length(step: np.ndarray) -> float:
    return float(np.linalg.norm(step))


def _patience(rate: float, seconds: float) -> int:
    """The control steps that a driver has to get going: `seconds`, and at least ten."""
    return max(10, math.ceil(seconds * rate))


def simulated_share(controller: Controller, rate: float) -> float:
    """The share of each step that the simulated arm covers in free motion.

    robosuite's controller is a spring and damper, whose speed settles at `sqrt(kp) / (2 damping_ratio)` times the way
    that is left. That way shrinks during a control period, so its mean counts. The simulated Panda falls a tenth
    short of that ideal: at the defaults it covers 0.21 to 0.26, by the axis.
    """
    gain = math.sqrt(controller.kp) / (2 * controller.damping_ratio) / rate
    return min(1.0, 0.9 * gain / (1 + gain / 2))


class Coverage:
    """Measures the share of each step that an arm covers, in position and in rotation, by least squares.

    Steps are judged in stretches, each of which ends when the arm has surely moved. A long stretch with less than half
    the usual share is contact, and is left out. A short one may be a pose that comes less often than commands go.
    """

    def __init__(self) -> None:
        # For position and for rotation: the number of steps, moved times asked, and asked squared.
        self._sums, self._stretch = np.zeros((2, 3)), np.zeros((2, 3))
        self._way = np.zeros((2, 3))

    def add(self, asked: np.ndarray, moved: np.ndarray) -> None:
        """Takes a step that was asked for, and the step that the arm made meanwhile."""
        asked, moved = asked * _METRES, moved * _METRES
        for part in np.flatnonzero(np.linalg.norm(asked, axis=1) > _NOISE / 10):
            sums, stretch, way = self._sums[part], self._stretch[part], self._way[part]
            stretch += (1, moved[part] @ asked[part], asked[part] @ asked[part])
            way += moved[part]
            if _length(way) > _NOISE:
                if stretch[0] <= 4 or 2 * stretch[1] * sums[2] >= sums[1] * stretch[2]:
                    sums += stretch
                stretch[:] = way[:] = 0

    @property
    def shares(self) -> list[float | None]:
        """For position and rotation; None until three steps have been measured."""
        return [float(covered / asked) if steps >= 3 else None for steps, covered, asked in self._sums]


class ArmWatch:
    """Tells an arm that ignores its commands from one that is soft, late or in contact.

    It ignores them if it has not moved since the episode began. Once it has moved, standing still may be contact, so
    it must then also stay where it is when firm commands turn round. A pose that only jitters has not moved.
    """

    def __init__(self, hand: Pose, rate: float) -> None:
        self._recent: deque[np.ndarray] = deque(maxlen=_patience(rate, 0.5))
        self._offsets: deque[np.ndarray] = deque(maxlen=10)
        self._has_moved = False
        self._rest_at(hand)

    def _rest_at(self, hand: Pose) -> None:
        self._rest, self._strayed, self._travelled, self._steps = hand, 0.0, 0.0, 0
        self._due = self._furthest = np.zeros((2, 3))
        self._recent.clear()
        self._offsets.clear()

    def _left_rest(self, hand: Pose) -> bool:
        """Takes the next pose. Returns whether it has gone further than its own jitter explains."""
        offset = np.array(self._rest.way_to(hand)) * _METRES
        self._travelled += _length(offset - self._offsets[-1] if self._offsets else offset)
        self._strayed, self._steps = max(self._strayed, _length(offset)), self._steps + 1
        self._offsets.append(offset)
        drift = _length(np.mean(self._offsets, axis=0))
        return self._strayed > _NOISE and drift > _JITTERS * self._travelled / self._steps

    def ignores(self, asked: np.ndarray, hand: Pose) -> bool:
        """Takes a step that was asked for and the pose after it. Returns whether the arm ignores its commands."""
        if self._left_rest(hand):
            self._has_moved = True
            self._rest_at(hand)
            return False
        # A step counts only once the arm has had time to answer it.
        if len(self._recent) == self._recent.maxlen:
            self._due = self._due + self._recent[0]
            self._furthest = max(self._furthest, self._due, key=_length)
        step = asked * _METRES
        self._recent.append(0 * step if self._has_moved and _length(step) < _FIRM else step)
        ignored = _length(self._furthest)
        if self._has_moved and ignored:
            ignored = min(ignored, ignored - float(np.vdot(self._due, self._furthest)) / ignored)
        goes_on = sum(map(_length, self._recent)) >= _SUSTAINED
        return goes_on and ignored >= _SUSTAINED and self._strayed < _NOTHING * ignored


class FingerWatch:
    """Tells a gripper that ignores its goals from one that holds something.

    It ignores them if it has not moved since the episode began, though told for a second to open wide, or to close
    from wide open.
    """

    def __init__(self, gripper: Gripper, position: float, rate: float) -> None:
        self._gripper, self._patience = gripper, _patience(rate, 1.0)
        self._start, self._has_moved, self._steps = self._gripper.closure(position), False, 0

    def ignores(self, goal: float, position: float) -> bool:
        """Takes the newest goal and the joint's position. Returns whether the gripper ignores its goals."""
        self._has_moved |= abs(self._gripper.closure(position) - self._start) > _NOTHING
        asked = self._gripper.closure(goal)
        is_free = (asked < 0.1 and self._start > 0.25) or (asked > 0.9 and self._start < 0.02)
        self._steps = self._steps + 1 if is_free else 0
        return not self._has_moved and self._steps > self._patience
