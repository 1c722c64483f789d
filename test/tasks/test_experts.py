"""The scripted experts, on the native engine."""

import numpy as np
import pytest
import torch

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.tasks.experts.expert import Expert
from skill_marshal_core.tasks.rules import RULES
from skill_marshal_core.tasks.spec import load_task


@pytest.fixture(scope="module", params=[rules.task for rules in RULES.values()])
def played(request):
    """A task, its expert's episodes, and every observation and action in them."""
    task, moments = load_task(request.param), []
    seeds = np.arange(4 if task.name == "pick_place_multi" else 10)
    episodes = rollout(NativeWorld(task), Expert(task), seeds, watch=moments.append)
    features = np.concatenate([moment.observed[moment.active] for moment in moments])
    return task, episodes, features, np.concatenate([moment.turn.actions[moment.active] for moment in moments])


def answers(task, features, noisy=False):
    everyone = features[:, 0] == features[:, 0]
    return Expert(task, noisy).start(np.arange(len(features)), features).act(features, everyone).actions


def test_it_solves_its_task(played):
    _, episodes, _, _ = played
    assert episodes.successes >= len(episodes) - 1


def test_it_needs_no_memory_and_no_lagged_feature(played):
    task, _, features, actions = played
    order = np.random.default_rng(0).permutation(len(features))
    shuffled = features[order]
    shuffled[:, task.layout.columns(name for name in task.features if "_to_robot0_eef_" in name)] = np.nan
    np.testing.assert_allclose(answers(task, shuffled), actions[order], atol=1e-12)


def test_it_acts_alike_on_float32_tensors(played):
    task, _, features, _ = played
    on_tensors = answers(task, torch.tensor(features, dtype=torch.float32), noisy=True)
    assert on_tensors.dtype == torch.float32
    # Rounding may put a row on the other side of a threshold.
    assert np.mean(abs(on_tensors.numpy() - answers(task, features, noisy=True)).max(axis=1) < 1e-3) > 0.995


@pytest.mark.parametrize("name", ["pick", "stack", "place", "nut_assembly"])
def test_a_noisy_one_sometimes_misses(name):
    task = load_task(name)
    assert 3 <= rollout(NativeWorld(task), Expert(task, noisy=True), np.arange(8, 24)).successes <= 13


def test_a_task_without_one_lists_those_that_have():
    with pytest.raises(MarshalError, match=r"no expert ships for Door.*Lift") as caught:
        Expert(load_task("pick").changed(environment="Door"))
    assert caught.value.code == Code.BAD_CONFIG
