"""One control step of `native` against stock robosuite, from the same state."""

import numpy as np
import pytest

from skill_marshal_core.bench.one_step import step_errors
from skill_marshal_core.tasks.driver import Turn
from skill_marshal_core.tasks.experts.expert import Expert
from skill_marshal_core.tasks.spec import load_task


class Flailing:
    """Random actions, some of them beyond the range that engines clip to."""

    def __init__(self, task):
        self.task = task

    def start(self, seeds, like):
        self.rng = np.random.default_rng(seeds)
        return self

    def act(self, features, active):
        never = np.zeros_like(active)
        return Turn(self.rng.uniform(-1.2, 1.2, (1, self.task.action_size)), never, never, np.zeros(1, int))


@pytest.mark.parametrize("name", ["pick", "stack", "peg_in_hole"])
def test_every_scripted_step_matches(name):
    errors = step_errors(Expert(load_task(name).changed(horizon=80)), [1])
    assert errors.start < 1e-6
    assert errors.joints.max() < 1e-6
    # robosuite rounds some quaternions to float32.
    assert errors.features.max() < 1e-5
    assert errors.reward.max() < 1e-6
    assert errors.force.max() < 1e-3
    assert not errors.flags.any()


@pytest.mark.parametrize("name", ["place", "nut_assembly", "pick_place_multi"])
def test_scripted_steps_match_but_where_a_grasp_magnifies_rounding(name):
    """In these grasps, changing the last bit of one joint angle moves about one step in ten by over 1e-6."""
    task = load_task(name)
    errors = step_errors(Expert(task), [1])
    assert len(errors.joints) < task.horizon, "the episode should reach success"
    assert errors.start < 1e-6
    assert np.median(errors.joints) < 1e-9
    assert np.mean(errors.features.max(axis=1) < 1e-5) > 0.75
    assert np.mean(errors.joints < 1e-6) > 0.8
    assert errors.poses.max() < 1e-2
    assert errors.reward.max() < 1e-3
    assert not errors.flags.any()


@pytest.mark.parametrize("name", ["pick", "peg_in_hole"])
def test_random_steps_match(name):
    errors = step_errors(Flailing(load_task(name).changed(horizon=50)), [2, 3])
    assert np.mean(errors.joints < 1e-6) >= 0.98
    assert np.mean(errors.features.max(axis=1) < 1e-5) >= 0.98
    assert not errors.flags.any()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("peg_in_hole", {"controller": {"frame": "world"}}),
        ("pick", {"controller": {"kp": 300, "damping_ratio": 0.7, "action_scale": (0.02, 0.9)}}),
        ("stack", {"dynamics": {"joint_damping": 3, "joint_friction": 0.5}}),
        ("pick", {"features": {"cube_pos": 3, "robot0_joint_pos": 7}}),
    ],
)
def test_a_changed_task_matches_too(name, changes):
    errors = step_errors(Flailing(load_task(name).changed(horizon=5, **changes)), [4])
    assert errors.joints.max() < 1e-9
    assert errors.features.max() < 1e-6
