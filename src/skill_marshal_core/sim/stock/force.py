"""Measures the largest contact force on a robosuite environment's robots, at every substep."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import mujoco
import numpy as np

_STEPPERS = ("step", "step2")
"""The methods of robosuite's `MjSim` that end a substep, without and with `lite_physics`."""


class ForceMeter:
    """Keeps the peak of the forces that it has read. A reset may rebuild the model, so make one after each.

    Attributes:
        peak: The largest force of one contact on a robot or its tool, in newtons.
    """

    def __init__(self, env: Any) -> None:
        self._sim = env.sim
        self._model, self._data = model, _ = env.sim.model._model, env.sim.data._data
        roots = [model.body(robot.robot_model.root_body).id for robot in env.robots]
        self._on_robot = np.isin(model.body_rootid[model.geom_bodyid], roots).tolist()
        self._wrench = np.zeros(6)
        self.peak = 0.0

    def read(self) -> None:
        """Raises `peak` to the largest force that acts now."""
        for contact, (first, second) in enumerate(self._data.contact.geom.tolist()):
            if self._on_robot[first] or self._on_robot[second]:
                mujoco.mj_contactForce(self._model, self._data, contact, self._wrench)
                self.peak = max(self.peak, math.hypot(*self._wrench[:3].tolist()))

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Starts `peak` from zero, and reads after each substep that the environment takes inside the block."""
        self.peak = 0.0
        originals = {name: vars(self._sim).get(name) for name in _STEPPERS}
        for name in _STEPPERS:
            setattr(self._sim, name, self._then_read(getattr(self._sim, name)))
        try:
            yield
        finally:
            for name, original in originals.items():
                delattr(self._sim, name)
                if original is not None:
                    setattr(self._sim, name, original)

    def _then_read(self, substep: Callable[..., None]) -> Callable[..., None]:
        def watched(*arguments: Any, **options: Any) -> None:
            substep(*arguments, **options)
            self.read()

        return watched
