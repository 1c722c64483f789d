"""A `native` world of one episode, which uses the environment's own Python for features, reward and success."""

from __future__ import annotations

from typing import Any

from skill_marshal_core.sim.hosted.stage import Stages
from skill_marshal_core.sim.hosted.stepping import take_peak_force
from skill_marshal_core.sim.stock.world import SingleWorld
from skill_marshal_core.tasks.spec import Task


class HostedWorld(SingleWorld):
    """A robosuite environment whose substeps run in the compiled kernel.

    It keeps a stage for each variant of the model that it has met, or just one where they are all alike.
    A model with all that cameras see is too large to keep many of, so with cameras it rebuilds one stage.
    """

    def __init__(self, task: Task) -> None:
        self._stages = Stages(task, keep=not task.cameras, seen=bool(task.cameras))
        super().__init__(task, self._stages.first.env, self._stages.first.cameras)

    def _start(self, seed: int) -> dict[str, Any]:
        stage = self._stages.for_seed(seed)
        self.env = stage.env
        return stage.reset(seed)

    def _force(self) -> float:
        return max(super()._force(), take_peak_force(self.env))

    def take_state(self, other: SingleWorld) -> None:
        """Copies the state of `other`, so that a comparison sees one step's error and not its growth."""
        for name in ("qpos", "qvel", "qacc_warmstart"):
            getattr(self.env.sim.data, name)[:] = getattr(other.env.sim.data, name)
