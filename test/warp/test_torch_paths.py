"""The code that NumPy and torch share gives one answer on both, for all six tasks."""

import numpy as np
import pytest
import torch

from skill_marshal_core.arrays import place
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.sim.scene.reader import FrameReader
from skill_marshal_core.sim.scene.store import load_scene
from skill_marshal_core.tasks.experts.expert import Expert
from skill_marshal_core.tasks.noise import EpisodeNoise
from skill_marshal_core.tasks.rules import RULES
from skill_marshal_core.tasks.rules.base import State
from skill_marshal_core.tasks.spec import load_task


@pytest.mark.parametrize("name", [rules.task for rules in RULES.values()])
def test_rules_and_experts(name):
    task, seeds = load_task(name).changed(horizon=70), np.array([3, 4])
    world, reader, expert = NativeWorld(task), FrameReader(task, load_scene(task)), Expert(task, noisy=True)
    run = expert.start(seeds, torch.zeros(1, dtype=torch.float64))
    sensors = [arm.force_sensor for arm in load_scene(task).tables.arms]

    def state():
        return State(*(torch.tensor(np.array([getattr(d, field) for d in world.datas])) for field in State._fields))

    def compare(moment):
        live = moment.active
        actions = run.act(torch.tensor(moment.observed), torch.tensor(live)).actions
        # A state holds the last substep's force alone, and the world's frame the peak of all substeps.
        sensed = np.array([[d.sensordata[at : at + 3] for at in sensors] for d in world.datas])
        frame = moment.frame._replace(force=np.linalg.norm(sensed, axis=2).max(axis=1))
        assert (frame.force <= moment.frame.force + 1e-9)[live].all()
        read = zip([*reader.next(state()), *reader.hands], [*frame, *world.hands], strict=True)
        for actual, expected in [(actions, moment.turn.actions), *read]:
            np.testing.assert_allclose(actual.numpy()[live], expected[live], atol=1e-9)

    world.reset(seeds)
    reader.first(state())
    assert rollout(world, expert, seeds, watch=compare).steps.min() > 0


def test_noise_is_the_same_in_float32():
    task = load_task("pick").changed(noise={"observation_sigma": 1.0, "action_drop": 0.5})
    seeds = np.array([0, 1, 2**31, 2**32 + 5, 2**63 - 1, *range(10, 40)])
    features, actions, like = np.zeros((len(seeds), task.layout.width)), np.ones((len(seeds), 7)), torch.zeros(1)
    host, device = EpisodeNoise(task, seeds, features), EpisodeNoise(task, seeds, like)
    np.testing.assert_allclose(device.observe(place(features, like), 9), host.observe(features, 9), atol=1e-5)
    np.testing.assert_array_equal(device.deliver(place(actions, like), 9), host.deliver(actions, 9))
