"""One control step of `native` against stock robosuite, from the same state."""

import numpy as np
import pytest

from skill_marshal_core.bench.one_step import feature_errors, step_errors
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.stock.world import StockWorld
from skill_marshal_core.tasks.experts.expert import Expert
from skill_marshal_core.tasks.features import Layout
from skill_marshal_core.tasks.spec import load_task
from support import Flailing

GRASPS = ["place", "nut_assembly", "pick_place_multi"]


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


@pytest.mark.parametrize("name", GRASPS)
def test_scripted_steps_match_but_where_a_grasp_magnifies_rounding(name):
    """In these grasps the solver stops early, so on stock too a last bit moves up to one step in ten by over 1e-6."""
    task = load_task(name)
    errors = step_errors(Expert(task), [1])
    assert len(errors.joints) < task.horizon, "the episode should reach success"
    assert errors.start < 1e-6
    assert np.median(errors.joints) < 1e-9
    assert np.mean(errors.features.max(axis=1) < 1e-5) > 0.85
    assert np.mean(errors.poses < 1e-6) > 0.8
    assert np.mean(errors.joints < 1e-6) > 0.8
    assert errors.poses.max() < 1e-2
    assert errors.reward.max() < 1e-4
    assert not errors.flags.any()


@pytest.fixture
def converged(monkeypatch):
    """Has MuJoCo's solver go on to a tolerance of 1e-12 on both engines, in place of robosuite's 1e-8."""
    stock_step, native_step = StockWorld.step, NativeWorld.step

    def on_stock(world, *arguments):
        world.env.sim.model.opt.tolerance = 1e-12
        return stock_step(world, *arguments)

    def on_native(world, *arguments):
        monkeypatch.setattr(world._models[0].opt, "tolerance", 1e-12)
        return native_step(world, *arguments)

    monkeypatch.setattr(StockWorld, "step", on_stock)
    monkeypatch.setattr(NativeWorld, "step", on_native)


@pytest.mark.parametrize("name", GRASPS[:2])
def test_every_step_of_a_grasp_matches_once_the_solver_converges(name, converged):
    errors = step_errors(Expert(load_task(name)), [1])
    assert errors.joints.max() < 1e-6
    assert errors.poses.max() < 1e-6
    assert errors.reward.max() < 1e-6
    assert not errors.flags.any()


@pytest.mark.parametrize(("w", "error"), [(1e-7, 2e-7), (-0.6, 1.2)])
def test_a_quaternion_may_change_sign_only_where_w_is_near_zero(w, error):
    layout, x = Layout({"can_quat": 4, "object-state": 5}), np.sqrt((1 - w**2) / 2)
    stock, other = ([*quaternion, 0.5, *quaternion] for quaternion in ([x, x, 0, abs(w)], [-x, -x, 0, w]))
    assert feature_errors(layout, np.array(stock), np.array(other)).max() == pytest.approx(error)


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
