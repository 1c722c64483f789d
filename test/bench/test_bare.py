"""The benchmark's baseline does the work that it claims to."""

import numpy as np
import pytest

from skill_marshal_core.bench.bare import replay
from skill_marshal_core.sim.native.engine import NativeEngine
from skill_marshal_core.tasks.experts.expert import Expert
from skill_marshal_core.tasks.spec import load_task


@pytest.mark.parametrize(("name", "tolerance"), [("pick", 0.0), ("place", 1e-2)])
def test_robosuites_own_model_follows_the_native_trajectories(name, tolerance):
    """With no parked object to round differently, the trimmed model gives the very same bits."""
    driver, seeds = Expert(load_task(name)), np.array([1, 2, 34])
    with NativeEngine(1) as engine:
        steps = engine.run(driver, seeds).steps
    replayed = list(replay(driver, seeds))
    assert [episode.steps for episode in replayed] == steps.tolist()
    assert max(episode.strayed for episode in replayed) <= tolerance
