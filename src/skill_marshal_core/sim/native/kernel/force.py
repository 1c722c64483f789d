"""Reads a simulation's contact force sensors from compiled code."""

from __future__ import annotations

import math

import numpy as np

from skill_marshal_core.sim.native.kernel.jit import inlined
from skill_marshal_core.sim.native.kernel.memory import SENSORS, view


@inlined
def largest_force(fields: np.ndarray, sensors: np.ndarray) -> float:
    """The largest of the last substep's forces, in newtons. `sensors` are where each starts in `sensordata`."""
    readings, squared = view(fields[SENSORS]), 0.0
    for first in sensors:
        squared = max(squared, readings[first] ** 2 + readings[first + 1] ** 2 + readings[first + 2] ** 2)
    return math.sqrt(squared)
