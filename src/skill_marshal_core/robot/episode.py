"""Runs one episode on a robot, with the phase machine and the success rules that probes use."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from skill_marshal_core.composition.failures import Cause, describe_cause
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.outcome import Outcomes
from skill_marshal_core.composition.phase import Call, Phase
from skill_marshal_core.library.records import Outcome
from skill_marshal_core.policies.background import Background


class Ending(NamedTuple):
    """The outcome of a robot's episode. `cause` says why it is no success."""

    outcome: Outcome
    cause: str = ""


class Answered(NamedTuple):
    """An observation, the action that it got if any, and the name of the phase that began with it if one did."""

    features: Mapping[str, np.ndarray]
    images: Mapping[str, np.ndarray]
    action: np.ndarray | None = None
    entered: str = ""


class Episode:
    """Answers a robot's observations with actions. It ends where a probe's episode would, with the same outcome.

    Attributes:
        steps: Actions given so far. A call counts as one.
        phase: The phase that gave the last, or once it has ended the phase in which it did.
        answered: The last observation that it answered.
        background: Where slow policies plan. Its `patience` bounds how long `answer` waits for one.
    """

    def __init__(self, program: Program, seed: int = 0, calls: Collection[str] = (), is_part: bool = False) -> None:
        """A policy that samples draws from `seed`, as it does in a probe's episode of that seed.

        Args:
            calls: The names of the calls that the robot makes. A phase with another runs its stand-in.
            is_part: It is one phase of a job, and succeeds when that ends, whatever the task's goal says.
        """
        self.seed, self._is_part, self._call_error = seed, is_part, ""
        self.answered: Answered | None = None
        self._program, self._layout = program, program.task.layout
        self._needed = sorted(program.features_read)
        self._features = np.zeros((1, self._layout.width))
        self._machine = program.start(np.array([seed], np.int64), self._features)
        self._cameras = {name: camera for name, camera in program.task.images.items() if name in program.images_read}
        self._images: dict[str, np.ndarray] = {}
        self._machine.use_images(lambda name, _: self._images[name][None])
        self.background = Background()
        self._machine.use_background(self.background)
        phases = enumerate(program.composition.phases)
        self._machine.calls = frozenset(n for n, phase in phases if phase.call and phase.call.name in calls)
        self._outcomes = Outcomes(program.task, 1, self._features)
        self.steps = 0
        self.phase: Phase = program.composition.phases[0]

    def answer(
        self,
        features: Mapping[str, np.ndarray],
        achieved: bool | None,
        images: Mapping[str, np.ndarray] | None = None,
        ended: bool = False,
    ) -> np.ndarray | Call | Ending:
        """The action for an observation, or the episode's end, or until `end_call` the call that is to have the robot.

        Args:
            achieved: Whether the task's goal holds now; None if the robot cannot tell.
            images: The RGB bytes (height, width, 3) of each image feature that the program reads.
            ended: The robot or its simulator has ended the episode, which then counts as having reached its horizon.

        Raises:
            MarshalError: A policy could not be asked, as when its server is down.
        """
        seen = Answered(features, images or {})
        if fault := self._read(features) or self._read_images(seen.images):
            self.answered = seen._replace(images={})
            return Ending("aborted", fault)
        machine, outcomes, phases = self._machine, self._outcomes, self._program.composition.phases
        turn = machine.act(self._features, np.ones(1, bool))
        achieved = bool(turn.finished[0] and not turn.gave_up[0]) if self._is_part else achieved
        outcomes.update(self.steps, np.array([bool(achieved)]), turn, np.array([ended]))
        if outcomes.active[0] or outcomes.broken[0]:
            self.phase = phases[turn.phase[0] % len(phases)]
        if not outcomes.active[0]:
            self.answered = seen
            return self._ending(achieved)
        call = self.phase.call if turn.phase[0] % len(phases) in machine.calls else None
        if entering := bool(machine.entering[0]):
            machine.call_succeeded = None
        self.steps += entering or not call
        action: np.ndarray = turn.actions[0]
        self.answered = seen._replace(action=None if call else action, entered=self.phase.name * entering)
        return call or action

    def end_call(self, error: str) -> None:
        """Says that the phase's call has ended, and if it failed why. The next observation must be from after that."""
        self._machine.call_succeeded, self._call_error = not error, error

    def _ending(self, achieved: bool | None) -> Ending:
        """Puts a finished episode's outcome in words. Only a robot can fail to know whether the goal holds."""
        composition, cause = self._program.composition, int(self._outcomes.cause[0])
        if self._outcomes.success[0]:
            return Ending("success")
        self.phase, words = describe_cause(composition, composition.phases.index(self.phase), cause)
        if cause == Cause.TIMED_OUT and self.phase.call and self._machine.call_succeeded is not None:
            how = (
                f"failed: {self._call_error}" if self._call_error else f"ended, and '{self.phase.until}' does not hold"
            )
            words = f"the call of '{self.phase.call.name}' in phase '{self.phase.name}' {how}"
        if achieved is None and cause in (Cause.HORIZON, Cause.OUT_OF_PHASES, Cause.ENDED):
            return Ending("unknown", "the robot cannot tell whether the goal was achieved")
        return Ending("aborted" if cause == Cause.NAN else "failure", words)

    def _read(self, features: Mapping[str, np.ndarray]) -> str | None:
        for name in self._needed:
            if name not in features:
                return f"the observation lacks the feature '{name}'; it has {', '.join(features) or 'none'}"
            if len(features[name]) != self._layout.sizes[name]:
                return f"the feature '{name}' has {len(features[name])} values, not {self._layout.sizes[name]}"
            if not np.isfinite(features[name]).all():
                return f"the feature '{name}' holds NaN or infinite values"
            self._features[0, self._layout.slices[name]] = features[name]
        return None

    def _read_images(self, images: Mapping[str, np.ndarray]) -> str | None:
        for name, camera in self._cameras.items():
            if name not in images:
                return f"the observation lacks the image '{name}'"
            if (image := images[name]).dtype != np.uint8 or image.shape[2:] != (3,):
                return f"the image '{name}' holds {image.dtype} in the shape {image.shape}, and not RGB bytes"
            if image.shape != camera.shape:
                has, needs = ("{} by {}".format(*shape) for shape in (image.shape, camera.shape))
                return f"the image '{name}' is {has} pixels, and the skills read {needs} (height by width)"
            self._images[name] = image
        return None
