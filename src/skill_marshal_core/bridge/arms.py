"""Turns a policy's actions into an arm's next target, within its limits."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import numpy as np

from skill_marshal_core.bridge.poses import Pose
from skill_marshal_core.bridge.profile import Arm, Profile
from skill_marshal_core.bridge.sensors import Fault, Sensors
from skill_marshal_core.bridge.tracking import ArmWatch, Coverage, FingerWatch
from skill_marshal_core.tasks.geometry import rotate
from skill_marshal_core.tasks.spec import Controller

OVERSHOOT = 0.02
"""Metres by which a hand may leave its box. Targets never do."""


class Motion(NamedTuple):
    """A command in the arm's frame, both as a target and as the speeds that reach it in one control period."""

    target: Pose
    linear: np.ndarray
    angular: np.ndarray
    limited: bool = False


def _shortened(vector: np.ndarray, most: float) -> np.ndarray:
    return vector * most / max(float(np.linalg.norm(vector)), most)


class ArmControl:
    """Computes one arm's commands through one episode, and keeps them within the arm's limits.

    Like robosuite's controller, it sets each target from the measured pose.

    Attributes:
        coverage: How much of each step the arm has covered.
    """

    def __init__(self, profile: Profile, arm: Arm, sensors: Sensors) -> None:
        if arm.limits is None:
            raise Fault(f"the arm on {arm.topic} has no limits; set its low, high, speed and turn_rate")
        self.arm, self._limits, self._sensors = arm, arm.limits, sensors
        source, self._period = profile.poses[arm.pose], 1 / profile.rate
        self._to_base, self._to_source = (Pose.of(p).inverse() for p in (profile.frames[arm.frame], source.offset))
        # Two readings are a control period apart, give or take their age.
        self._longest = self._period + profile.age_limit(source, source.frame not in profile.frames)
        self._hand = self._to_base @ sensors.pose(arm.pose)
        self._closure = 0.5
        self._grip: float | None = None
        self.coverage = Coverage()
        self._asked: np.ndarray | None = None
        self._fingers: tuple[str, FingerWatch] | None = None
        if arm.gripper and (joint := arm.gripper.joint):
            self._fingers = joint, FingerWatch(arm.gripper, sensors.position(joint), profile.rate)
        self.follow()

    def follow(self) -> None:
        """Measures the hand's pose for a new control step.

        Raises:
            Fault: It left its box or moved too fast, or the arm or its gripper ignores its commands.
        """
        before, self._hand, limits = self._hand, self._measure(), self._limits
        position = self._hand.position
        if np.abs(position - np.clip(position, limits.low, limits.high)).max() > OVERSHOOT:
            raise Fault(f"'{self.arm.pose}' is outside its workspace, at {position.round(3).tolist()}")
        if (asked := self._asked) is None:
            self._watch = ArmWatch(self._hand, 1 / self._period)
        else:
            self.coverage.add(asked, np.array(before.way_to(self._hand)))
            self._check_obeyed(asked)

    def drift(self) -> None:
        """Takes the hand's pose as it is, with no limit, while something else moves it."""
        self._hand, self._asked = self._to_base @ self._sensors.pose(self.arm.pose), None

    def keep_grip(self, earlier: ArmControl) -> None:
        """Starts with the gripper where an `earlier` episode left it, and not half open."""
        self._closure, self._grip = earlier._closure, earlier._grip

    def move(self, actions: np.ndarray, controller: Controller) -> Motion:
        """Turns six actions in [-1, 1], three of position and three of rotation, into a command within the limits."""
        limits, hand = self._limits, self._hand
        steps = actions.reshape(2, 3) * np.multiply(controller.action_scale, self.arm.scale)[:, None]
        asked = rotate(self._to_base.orientation, steps) if controller.frame == "world" else steps
        inside = np.clip(hand.position + asked[0], limits.low, limits.high) - hand.position
        allowed = _shortened(inside, limits.speed * self._period), _shortened(asked[1], limits.turn_rate * self._period)
        self._asked = np.array(allowed)
        if self.arm.unitless:
            twist = np.abs(self._motion(self._asked)[1:3]).max(axis=1) / self.arm.unitless
            self._asked /= max(1.0, twist.max())
        return self._motion(self._asked)._replace(limited=not np.allclose(self._asked, asked))

    def grip(self, action: float) -> float | None:
        """The gripper's next position, or None if it stays. As in robosuite, it starts half open and goes by sign."""
        if (gripper := self.arm.gripper) is None:
            return None
        self._closure = float(np.clip(self._closure + np.sign(action) / gripper.steps, 0, 1).round(12))
        before, self._grip = self._grip, gripper.open + self._closure * (gripper.closed - gripper.open)
        return None if self._grip == before else self._grip

    def hold(self) -> Motion:
        """The command that keeps the hand at its newest pose or, if that is implausible, at the last step's."""
        with contextlib.suppress(Fault):
            self._hand = self._measure()
        return Motion(self._hand @ self._to_source, np.zeros(3), np.zeros(3))

    def _motion(self, step: np.ndarray) -> Motion:
        target = self._hand.moved(*step) @ self._to_source
        shift, turn = (self._hand @ self._to_source).way_to(target)
        return Motion(target, shift / self._period, turn / self._period)

    def _check_obeyed(self, asked: np.ndarray) -> None:
        if self._watch.ignores(asked, self._hand):
            raise Fault(
                f"'{self.arm.pose}' has not moved under the commands on {self.arm.topic}: "
                "its controller is not active, the robot is stopped, or its pose is old under new stamps"
            )
        if self._fingers and self._grip is not None:
            joint, watch = self._fingers
            if watch.ignores(self._grip, self._sensors.position(joint)):
                raise Fault(f"the gripper's joint '{joint}' has not moved under its goals: is its controller active?")

    def _measure(self) -> Pose:
        """The hand's pose in the arm's frame. Raises `Fault` if no arm within its speed limits could have got there."""
        hand = self._to_base @ self._sensors.pose(self.arm.pose)
        shift, turn = (np.linalg.norm(part) for part in self._hand.way_to(hand))
        if shift > self._limits.speed * self._longest or turn > self._limits.turn_rate * self._longest:
            raise Fault(
                f"'{self.arm.pose}' moved {shift:.3f} m and {turn:.2f} rad in one step, beyond its speed limits"
            )
        return hand
