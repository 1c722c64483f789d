"""The benchmark's baseline and workload do the work that they claim to."""

import numpy as np
import pytest

from skill_marshal_core.bench.bare import replay
from skill_marshal_core.bench.workload import ExpertAndNetwork
from skill_marshal_core.ecm.policy import Policy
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


def test_the_workload_follows_the_expert_and_runs_a_network_at_every_step(monkeypatch):
    task, act, asked = load_task("pick"), Policy.act, []

    def count(self, features, rows, actions):
        asked.append(rows.sum())
        act(self, features, rows, actions)

    monkeypatch.setattr(Policy, "act", count)
    with NativeEngine(1) as engine:
        episodes = engine.run(ExpertAndNetwork(task), [1, 2])
        assert episodes.to_json() == engine.run(Expert(task), [1, 2]).to_json()
    assert sum(asked) == episodes.steps.sum() + len(episodes)
