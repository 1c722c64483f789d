"""Decides when an episode ends and whether it succeeded, for probes and for the robot alike."""

from __future__ import annotations

import numpy as np

from skill_marshal_core.arrays import Array, may_hold, namespace, place
from skill_marshal_core.composition.failures import Cause
from skill_marshal_core.tasks.driver import Turn
from skill_marshal_core.tasks.spec import Task


class Outcomes:
    """The outcomes so far of a batch of episodes. Call `update` once for each observation, the first included.

    Attributes:
        active: (n,) The episode goes on, and its action is to be applied.
        success: (n,) It counts as a success if it ends now.
        broken: (n,) It ended because its policy gave NaN.
        cause: (n,) What ended it: a `Cause`, or the number of a condition.
    """

    def __init__(self, task: Task, count: int, like: Array, stop_early: bool = True) -> None:
        """Starts `count` episodes, with their arrays beside `like`. `stop_early` ends each at an `any` success."""
        self._task, self._stop_early = task, stop_early
        self.active = place(np.ones(count, bool), like)
        self.success, self.broken = ~self.active, ~self.active
        self.cause = place(np.zeros(count, np.int64), like)

    def update(self, step: int | np.ndarray, achieved: Array, turn: Turn, ended: Array = False) -> None:
        """Takes in the observation after `step` control steps, which may be a number for each episode.

        Args:
            achieved: (n,) Whether the task's goal holds. Before the first step it does not count.
            turn: The driver's answer to that observation.
            ended: (n,) The simulator has ended the episode, which counts as the horizon.
        """
        xp, counts, was_active = namespace(self.active), self.active & (step > 0), self.active
        if self._task.success == "final":
            self.success = xp.where(counts, achieved, self.success) & ~turn.gave_up
        else:
            self.success = self.success | (counts & achieved & (turn.violation == 0))
            if self._stop_early:
                self.active = self.active & ~self.success
        self.active = self.active & (step < self._task.horizon)
        if ended is not False:
            self.active = self.active & ~ended
        invalid = self.active & xp.isnan(turn.actions).any(axis=1)
        self.broken, self.success = self.broken | invalid, self.success & ~invalid
        self.active = self.active & ~turn.finished & ~invalid
        if may_hold(failing := was_active & ~self.active & ~self.success):
            for happened, cause in (
                (True, int(Cause.HORIZON)),
                (ended, int(Cause.ENDED)),
                (turn.finished, int(Cause.OUT_OF_PHASES)),
                (turn.gave_up, int(Cause.TIMED_OUT)),
                (turn.violation > 0, turn.violation),
                (invalid, int(Cause.NAN)),
            ):
                self.cause = xp.where(failing & happened, cause, self.cause)
