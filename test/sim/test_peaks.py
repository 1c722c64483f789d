"""The peaks that `max_speed` and `max_force` are held against."""

import numpy as np
import pytest

from sim.impact import throw_cube_at_hand
from skill_marshal_core.sim.hosted.world import HostedWorld
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.rollout import Frame, rollout
from skill_marshal_core.sim.stock.force import ForceMeter
from skill_marshal_core.sim.stock.world import StockWorld
from skill_marshal_core.sim.worlds import Rows
from skill_marshal_core.tasks.spec import load_task
from support import Flailing

PICK, PEG = (load_task(name).changed(horizon=3) for name in ("pick", "peg_in_hole"))
SEED, ACTIVE = np.array([3]), np.ones(1, bool)


class FeaturesOnly:
    """A world that keeps no `hands`, so its speed comes from the features that its task lists."""

    poll = 1

    def __init__(self, world):
        self.world = world

    def reset(self, seeds):
        features, reward, success, force = self.world.reset(seeds)
        return Frame(features, reward, success, force)

    def step(self, actions, active):
        return self.world.step(actions, active)


def second_arm_only(task):
    return Flailing(task, lambda _, actions: actions * (np.arange(task.action_size) >= task.action_size // 2))


@pytest.mark.parametrize("kind", [NativeWorld, StockWorld, HostedWorld])
def test_an_arm_whose_hand_is_not_listed_has_the_speed_that_it_would_have_if_listed(kind):
    expected = rollout(FeaturesOnly(NativeWorld(PEG)), second_arm_only(PEG), SEED).peak_speed
    partial = PEG.changed(features={"robot0_eef_pos": 3})
    driver = second_arm_only(partial)
    assert rollout(FeaturesOnly(NativeWorld(partial)), driver, SEED).peak_speed < expected / 10
    assert rollout(kind(partial), driver, SEED).peak_speed == pytest.approx(expected, rel=1e-6)


def test_each_row_of_a_batch_has_its_own_speed_with_no_hand_listed():
    bare, seeds = PICK.changed(features={"cube_pos": 3}), np.array([3, 4])
    expected = rollout(FeaturesOnly(NativeWorld(PICK)), Flailing(PICK), seeds).peak_speed
    assert expected[0] != expected[1]
    assert rollout(NativeWorld(bare), Flailing(bare), seeds).peak_speed.tolist() == expected.tolist()
    np.testing.assert_allclose(rollout(Rows(bare, StockWorld), Flailing(bare), seeds).peak_speed, expected, rtol=1e-6)


def test_both_hands_of_one_robot_are_found_when_the_environment_observes_only_one():
    world = StockWorld(PICK.changed(robots=["Baxter"], action_size=14, features={"cube_pos": 3}))
    world.reset(SEED)
    observed = world.hands
    world.env.modify_observable("robot0_left_eef_pos", "active", False)
    world.reset(SEED)
    assert len(observed) == 2
    np.testing.assert_array_equal(world.hands, observed)


def struck(world):
    """The force of the control step in which the cube hits the hand, and of the step after."""
    world.reset(SEED)
    data = world.datas[0] if isinstance(world, NativeWorld) else world.env.sim.data
    throw_cube_at_hand(data.qpos, data.qvel, world.hands[0][0])
    for _ in range(2):
        yield world.step(np.zeros((1, 7)), ACTIVE).force[0]


@pytest.mark.parametrize("lite_physics", [True, False])
def test_an_impact_that_is_over_before_the_control_step_ends_is_seen(lite_physics):
    world = StockWorld(PICK.changed(options={"lite_physics": lite_physics}))
    forces = struck(world)
    assert next(forces) > 10
    at_the_end = ForceMeter(world.env)
    at_the_end.read()
    assert at_the_end.peak == 0
    assert next(forces) == 0


def test_the_engines_agree_on_that_impact():
    expected = list(struck(StockWorld(PICK)))
    for kind in (NativeWorld, HostedWorld):
        assert list(struck(kind(PICK))) == pytest.approx(expected, rel=1e-6)
