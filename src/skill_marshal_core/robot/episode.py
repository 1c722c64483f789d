"""Runs one episode on a robot, with the phase machine and the success rules that probes use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.outcome import Outcomes
from skill_marshal_core.composition.spec import Phase
from skill_marshal_core.library.records import Outcome
from skill_marshal_core.policies.background import Background
from skill_marshal_core.tasks.driver import Turn


class Ending(NamedTuple):
    """The outcome of a robot's episode. `cause` says why an episode was aborted, or which condition it broke."""

    outcome: Outcome
    cause: str = ""


class Episode:
    """Answers a robot's observations with actions. It ends where a probe's episode would, with the same outcome.

    Attributes:
        steps: Actions given so far.
        phase: The phase that gave the last.
        background: Where slow policies plan. Its `patience` bounds how long `answer` waits for one.
    """

    def __init__(self, program: Program, seed: int = 0) -> None:
        """A policy that samples draws from `seed`, as it does in a probe's episode of that seed."""
        self._program, self._layout = program, program.task.layout
        self._needed = sorted(program.features_read)
        self._features = np.zeros((1, self._layout.width))
        self._machine = program.start(np.array([seed], np.int64), self._features)
        self._cameras = {name: camera for name, camera in program.task.images.items() if name in program.images_read}
        self._images: dict[str, np.ndarray] = {}
        self._machine.use_images(lambda name, _: self._images[name][None])
        self.background = Background()
        self._machine.use_background(self.background)
        self._outcomes = Outcomes(program.task, 1, self._features)
        self.steps = 0
        self.phase: Phase = program.composition.phases[0]

    def answer(
        self,
        features: Mapping[str, np.ndarray],
        achieved: bool | None,
        images: Mapping[str, np.ndarray] | None = None,
        ended: bool = False,
    ) -> np.ndarray | Ending:
        """The action for an observation, or the episode's end.

        Args:
            achieved: Whether the task's goal holds now; None if the robot cannot tell.
            images: The RGB bytes (height, width, 3) of each image feature that the program reads.
            ended: The robot or its simulator has ended the episode, which then counts as having reached its horizon.

        Raises:
            MarshalError: A policy could not be asked, as when its server is down.
        """
        if fault := self._read(features) or self._read_images(images or {}):
            return Ending("aborted", fault)
        turn, outcomes = self._machine.act(self._features, np.ones(1, bool)), self._outcomes
        outcomes.update(self.steps, np.array([bool(achieved)]), turn, np.array([ended]))
        if not outcomes.active[0] and not outcomes.broken[0]:
            return self._ending(turn, achieved)
        phases = self._program.composition.phases
        self.phase = phases[turn.phase[0] % len(phases)]
        if outcomes.broken[0]:
            return Ending("aborted", f"the policy of '{self.phase.skill}' gave NaN")
        self.steps += 1
        action: np.ndarray = turn.actions[0]
        return action

    def _ending(self, turn: Turn, achieved: bool | None) -> Ending:
        """Puts a finished episode's outcome in words. Only a robot can fail to know whether the goal holds."""
        if self._outcomes.success[0]:
            return Ending("success")
        if turn.violation[0]:
            return Ending("failure", self._program.cause(turn.violation[0]))
        return Ending("unknown" if achieved is None and not turn.gave_up[0] else "failure")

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
