"""The bridge's state machine, which decides when a real robot may move and when it holds still.

shadow ── arm ─▶ ready ── start ─▶ running ── a fault ─▶ fault ── clear ─▶ ready
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from skill_marshal_core.bridge.arms import ArmControl, Motion
from skill_marshal_core.bridge.profile import Profile
from skill_marshal_core.bridge.ranges import load_ranges
from skill_marshal_core.bridge.sensors import Fault, Sensors
from skill_marshal_core.bridge.tracking import simulated_share
from skill_marshal_core.tasks.spec import Task

FIRST_ANSWER_SECONDS = 2.0
"""The time allowed for an episode's first command. Nothing moves before it, and the nodes may still be connecting."""

_LOG = logging.getLogger("skill_marshal.robot")


class Outlet(Protocol):
    """The interface through which a bridge sends commands to each arm, by number, and observations to the scheduler.

    `attach` gives it the images of the observation that follows, if the task has cameras.
    """

    def check_connected(self) -> None: ...
    def move(self, arm: int, motion: Motion) -> None: ...
    def hold(self, arm: int, motion: Motion) -> None: ...
    def grip(self, arm: int, position: float) -> None: ...
    def attach(self, images: dict[str, np.ndarray]) -> None: ...
    def observe(self, episode: int, step: int, features: dict[str, np.ndarray], achieved: bool | None) -> None: ...
    def report(self, episode: int, step: int, fault: str) -> None: ...


@dataclass
class _Run:
    number: int
    task: Task
    arms: list[ArmControl]
    observed_at: float = 0.0
    step: int = 0
    answered: bool = False
    handed_over: bool = False


class Bridge:
    """Passes observations to the scheduler and its commands to the arms, and holds the arms still on any fault.

    Call `tick` once a control period, and `watch` every `watch_period` seconds of a steady clock.

    While a phase's call has the robot, it sends the arms nothing and holds them to no limit, but goes on observing.

    A hold never touches a gripper: cancelling its goal would let go of what it squeezes.

    Attributes:
        fault: Why it holds until `clear`, or empty.
        last_hold: The cause of the latest hold, a fault or not.
        limited: How many commands the limits cut in the latest episode.
    """

    def __init__(self, profile: Profile, sensors: Sensors, outlet: Outlet, clock: Callable[[], float] = time.monotonic):
        self.armed, self.fault, self.last_hold, self.limited = False, "", "", 0
        self.period, self.deadline = 1 / profile.rate, profile.deadline or 0.5 / profile.rate
        sources = (profile.joints, profile.poses, profile.cameras)
        ages = [profile.age_limit(source) for kind in sources for source in kind.values()]
        self.watch_period = min(self.deadline / 2, min(ages) / 6, 0.25)
        self._profile, self._sensors, self._outlet, self._clock = profile, sensors, outlet, clock
        self._run: _Run | None = None
        self._latest: _Run | None = None
        self._ranges = load_ranges(profile.ranges) if profile.ranges else None
        if self._ranges:
            self._ranges.check_fits(profile.task, sensors.formulas.layout.sizes)

    @property
    def state(self) -> str:
        """`shadow` (not armed, so it only observes), `ready`, `running` or `fault`."""
        return "fault" if self.fault else "running" if self._run else "ready" if self.armed else "shadow"

    @property
    def handed_over(self) -> bool:
        return self._run is not None and self._run.handed_over

    def survey(self) -> tuple[dict[str, np.ndarray], list[str]]:
        """The features now, and those of their values that lie outside the simulated ranges."""
        features = self._sensors.read(self._clock(), follow=self._run is not None)
        return features, self._ranges.strays(features, self._profile.range_margin) if self._ranges else []

    def view(self) -> dict[str, np.ndarray]:
        """Every camera's image now, as a skill would get it. Raises `Fault` if one cannot be had."""
        return self._sensors.images(self._clock(), self._sensors.cameras)

    def coverage(self) -> dict[str, list[float | None]]:
        """The share of each step that each arm covered in the latest episode, and the `scale` that this suggests.

        With that `scale` it would move as far as the simulated arm. Each has a value for position and one for
        rotation, which is None if the episode had too little of that motion.
        """
        if (run := self._latest) is None:
            return {}
        found, wanted = {}, simulated_share(run.task.controller, self._profile.rate)
        for number, control in enumerate(run.arms):
            shares = control.coverage.shares
            scales = [wanted / share if share and share > 0 else None for share in shares]
            for key, values in (("covered_share", shares), ("suggested_scale", scales)):
                found[f"arm{number}_{key}"] = [value and round(value, 3) for value in values]
        return found

    def check_armable(self) -> None:
        """Raises `Fault` unless sources, arms and controllers are in order, and every feature is in its range."""
        self._check_ready()
        if strays := self.survey()[1]:
            raise Fault(f"the robot differs from the simulation: {'; '.join(strays)}")

    def arm(self) -> None:
        """Lets episodes start. Like `clear`, it moves nothing."""
        self._refuse_after_fault()
        if not self.armed:
            self.check_armable()
            self.armed = True

    def disarm(self) -> None:
        """Stops a running episode, and lets no other start."""
        self.armed = False
        self._stop("the bridge was disarmed")

    def clear(self) -> None:
        """Ends a fault. Raises `Fault` if sources, arms or controllers are still not in order."""
        if self.fault:
            self._check_ready()
            self.fault = ""

    def start(self, episode: int, task: Task, resume: bool = False) -> None:
        """Starts an episode, and sends its first observation. Raises `MarshalError` if it may not start.

        With `resume`, each gripper keeps what it holds.
        """
        self._stop("another episode was asked for while one ran")
        self._refuse_after_fault()
        if not self.armed:
            raise Fault("the bridge is in shadow mode; call its arm service")
        self._profile.check_fits(task)
        self._images(task)
        self._run, self.limited = _Run(episode, task, self._check_ready()), 0
        for control, earlier in zip(self._run.arms, self._latest.arms if resume and self._latest else (), strict=False):
            control.keep_grip(earlier)
        self._latest = self._run
        with self._guard():
            self._observe(self._run)

    def tick(self) -> None:
        """Sends the next observation, if the last one has been answered."""
        if (run := self._run) is not None and run.answered:
            with self._guard():
                run.step += 1
                self._observe(run)

    def command(self, episode: int, step: int, actions: Sequence[float]) -> None:
        """Sends the scheduler's actions to the arms and grippers.

        Only the first answer to the newest observation counts, and only if it is in time.
        """
        if (run := self._awaiting(episode, step)) is None:
            return
        with self._guard():
            if len(actions) != run.task.action_size or not np.isfinite(actions).all():
                raise Fault(f"a command needs {run.task.action_size} actions, none of them NaN or infinite")
            if not run.step or run.handed_over:
                # The first answer may have taken long, and a call may have left the hand anywhere.
                run.observed_at, run.handed_over = self._clock(), False
                for control in run.arms:
                    control.follow()
            run.answered, rest = True, np.clip(actions, -1.0, 1.0)
            for number, control in enumerate(run.arms):
                own, rest = np.split(rest, [control.arm.action_size])
                if (position := control.grip(own[-1])) is not None:
                    self._outlet.grip(number, position)
                motion = control.move(own[:6], run.task.controller)
                self._outlet.move(number, motion)
                self.limited += motion.limited

    def hand_over(self, episode: int, step: int) -> None:
        """Takes the scheduler's answer that a call is to have the robot. The next action ends that."""
        if (run := self._awaiting(episode, step)) is None:
            return
        for number, control in enumerate(() if run.handed_over else run.arms):
            self._outlet.hold(number, control.hold())
        run.observed_at = run.observed_at if run.step else self._clock()
        run.answered = run.handed_over = True

    def _awaiting(self, episode: int, step: int) -> _Run | None:
        """The running episode, if it waits for the answer to this step."""
        self.watch()
        run = self._run
        return run if run and (episode, step) == (run.number, run.step) and not run.answered else None

    def end(self, episode: int, cause: str, fault: bool) -> None:
        """Stops `episode` at the scheduler's request. With `fault`, the hold lasts until `clear`."""
        if self._run is not None and episode == self._run.number:
            self._stop(cause, fault, report=False)

    def trip(self, cause: str) -> None:
        """Stops a running episode, and holds until `clear`."""
        self._stop(cause, fault=True)

    def watch(self) -> None:
        """Stops the episode with a fault if a command or a control step is late, or a source is stale."""
        if (run := self._run) is None:
            return
        now = self._clock()
        with self._guard():
            deadline = self.deadline if run.step else max(self.deadline, FIRST_ANSWER_SECONDS)
            if not run.answered and now - run.observed_at > deadline:
                raise Fault(f"the scheduler missed its deadline of {deadline:g} s at step {run.step}")
            if run.answered and now - run.observed_at > self.period + self.deadline:
                raise Fault(f"the control step after step {run.step} is late: the node or its ROS clock has stalled")
            self._sensors.check_ages(now)

    def _check_ready(self) -> list[ArmControl]:
        self.view()
        self.survey()
        arms = [ArmControl(self._profile, arm, self._sensors) for arm in self._profile.arms]
        self._outlet.check_connected()
        return arms

    def _refuse_after_fault(self) -> None:
        if self.fault:
            raise Fault(f"the bridge holds until its clear service is called, because {self.fault}")

    def _observe(self, run: _Run) -> None:
        # Decoding comes first, so that it neither ages the state nor shortens the scheduler's time.
        images = self._images(run.task) if run.task.cameras else {}
        run.observed_at, run.answered = self._clock(), False
        features = self._sensors.read(run.observed_at, follow=True)
        for control in run.arms:
            control.drift() if run.handed_over else control.follow()
        if not run.handed_over:  # A call may switch controllers, and back.
            self._outlet.check_connected()
        if images:
            self._outlet.attach(images)
        self._outlet.observe(run.number, run.step, features, self._sensors.formulas.achieved(features))

    def _images(self, task: Task) -> dict[str, np.ndarray]:
        images = self._sensors.images(self._clock(), task.images)
        for name, camera in task.images.items():
            if images[name].shape != camera.shape:
                has, needs = list(images[name].shape[:2]), list(camera.size)
                raise Fault(f"the image '{name}' is {has} pixels, and the skills read {needs}; set its camera's resize")
        return images

    def _stop(self, cause: str, fault: bool = False, report: bool = True) -> None:
        run, self._run = self._run, None
        if run is None:
            return
        self.last_hold, self.fault = cause, cause if fault else ""
        try:
            self._sensors.refresh()
        finally:
            for number, control in enumerate(run.arms):
                if run.handed_over:
                    with suppress(Fault):
                        control.drift()
                self._outlet.hold(number, control.hold())
        if report:
            self._outlet.report(run.number, run.step, cause)
        if fault:
            _LOG.error("holding until cleared: %s", cause)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            self.trip(fault.message)
