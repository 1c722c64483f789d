"""A `native` world of one episode, which uses the environment's own Python for features, reward and success."""

from __future__ import annotations

from typing import Any

from skill_marshal_core.sim.hosted.stage import Stage
from skill_marshal_core.sim.hosted.stepping import take_peak_force
from skill_marshal_core.sim.seeding import variant_of
from skill_marshal_core.sim.stock.world import SingleWorld
from skill_marshal_core.tasks.spec import Task


class HostedWorld(SingleWorld):
    """A robosuite environment whose substeps run in the compiled kernel.

    It keeps a stage for each variant of the model that it has met, or just one where they are all alike.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        self._stages = {0: Stage(task, 0)}
        super().__init__(task, self._stages[0].env)

    def _start(self, seed: int) -> dict[str, Any]:
        first = self._stages[0]
        variant = variant_of(seed) if first.varies else 0
        if variant not in self._stages:
            self._stages[variant] = Stage(self._task, variant)
            # robosuite compiles each robot alone as well, into tens of megabytes that no variant changes.
            for robot, twin in zip(self._stages[variant].env.robots, first.env.robots, strict=True):
                robot.robot_model.set_mujoco_model(twin.robot_model.mujoco_model)
        self.env = self._stages[variant].env
        return self._stages[variant].reset(seed)

    def _force(self) -> float:
        return max(super()._force(), take_peak_force(self.env))

    def take_state(self, other: SingleWorld) -> None:
        """Copies the state of `other`, so that a comparison sees one step's error and not its growth."""
        for name in ("qpos", "qvel", "qacc_warmstart"):
            getattr(self.env.sim.data, name)[:] = getattr(other.env.sim.data, name)
