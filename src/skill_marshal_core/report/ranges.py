"""Records the values that a composition's features take in simulation."""

from __future__ import annotations

import numpy as np

from skill_marshal_core.bridge.ranges import Range, Ranges
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.observing import observations
from skill_marshal_core.sim.progress import Report, counting


def record_ranges(program: Program, episodes: int, report: Report) -> Ranges:
    """Runs episodes from seed 0 up, and returns the range of each feature that the skills and predicates read."""
    layout = program.task.layout
    low, high = np.full(layout.width, np.inf), np.full(layout.width, -np.inf)
    for seen, _ in observations(program, np.arange(episodes), progress=counting(report, "episodes", episodes)):
        low, high = np.minimum(low, seen.min(axis=0)), np.maximum(high, seen.max(axis=0))
    if not np.isfinite(low).all():
        raise MarshalError(Code.BAD_CONFIG, f"no episode of '{program.composition.name}' got past its first step")
    low, high = np.floor(low * 1e4) / 1e4, np.ceil(high * 1e4) / 1e4
    features = {
        name: Range(low=tuple(low[where]), high=tuple(high[where]))
        for name, where in layout.slices.items()
        if name in program.features_read
    }
    return Ranges(task=program.task.name, episodes=episodes, features=features)
