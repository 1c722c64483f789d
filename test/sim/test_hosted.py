"""`native` on tasks with no batched rules, against stock robosuite."""

import os
from pathlib import Path

import numpy as np
import pytest

from skill_marshal_core.bench.one_step import step_errors
from skill_marshal_core.bench.workload import untrained
from skill_marshal_core.errors import Code
from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.sim.hosted.stage import Stage
from skill_marshal_core.sim.modules import VARIABLE
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.sim.worlds import open_world, why_not_native
from skill_marshal_core.tasks.spec import load_task
from support import Flailing, refusal

OWN = {"modules": ["own_robosuite"]}
SIZES = {"action_size": 7, "features": {"door_pos": 3}}


def task_of(environment, robots="Panda", horizon=4, **more):
    terms = {"environment": environment, "robots": [robots], "horizon": horizon, "success": "any"}
    return load_task({"name": "own", **terms, **more})


@pytest.fixture(scope="module", autouse=True)
def _allow_the_module():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(VARIABLE, os.fspath(Path(__file__).with_name("own_robosuite.py")))
        yield


@pytest.fixture(scope="module")
def shove():
    return task_of("Shove", "OwnArm", 8, rate=30, controller={"composite": "GENTLE"}, **OWN)


def grab(features, random):
    """Drives the hand into the door's lever and closes it there, with random turns."""
    return np.hstack([30 * features["handle_to_eef_pos"], random[:, 3:6] / 4, [[1]]])


def assert_matches(errors):
    assert errors.start == 0
    assert errors.joints.max() < 1e-9
    assert errors.features.max() < 1e-6
    assert errors.reward.max() < 1e-9
    assert errors.force.max() < 1e-6
    assert not errors.flags.any()


def test_door_matches_in_contact_and_with_the_door_placed_anew():
    driver = Flailing(task_of("Door", horizon=20), grab)
    assert_matches(step_errors(driver, [3, 4]))
    world = open_world(driver.task)
    assert rollout(world, driver, np.array([4])).peak_force[0] > 10
    doors = driver.task.layout.split(world.reset(np.array([3, 4])).features)["door_pos"]
    assert np.linalg.norm(doors[0] - doors[1]) > 1e-3


def test_one_stage_serves_a_model_that_draws_nothing():
    assert not Stage(task_of("Door", **SIZES), 0).varies


@pytest.mark.parametrize(
    ("environment", "robot", "controller"),
    [
        ("Wipe", "UR5e", {"type": "OSC_POSITION", "options": {"uncouple_pos_ori": False, "input_ref_frame": "world"}}),
        ("Door", "PandaOmron", {}),
        ("Door", "SpotWithArm", {}),
    ],
)
def test_other_robots_match(environment, robot, controller):
    assert_matches(step_errors(untrained(task_of(environment, robot, controller=controller)), [0]))


def test_a_users_environment_robot_and_controller_match(shove):
    errors = step_errors(untrained(shove), [0, 32, 1])
    assert len(errors.joints) == 3 * 6, "its own success rule should end each episode"
    assert_matches(errors)


def test_workers_import_the_module_and_give_the_same_bits_in_any_order(shove):
    driver, seeds = untrained(shove), np.array([0, 32, 64])
    with Engines(2) as engines:
        engine, reason = engines.choose("auto", shove, 3)
        spread = engine.run(driver, seeds[::-1])[::-1]
    assert engine.name == "native", reason
    assert spread.to_json() == rollout(open_world(shove), driver, seeds).to_json()
    assert len(set(spread.reward)) == 3


@pytest.mark.parametrize(
    ("environment", "changes", "cause"),
    [
        ("Windy", OWN, "Windy has a _pre_action of its own"),
        ("Strained", OWN, "in a trial, 'reward' differed from stock's after 1 control steps"),
        ("Door", {"controller": {"options": {"interpolation": "linear"}}}, "does not interpolate"),
    ],
)
def test_what_the_kernel_would_approximate_is_left_to_stock(environment, changes, cause):
    assert cause in why_not_native(task_of(environment, **SIZES, **changes))


def test_an_environment_that_ignores_its_seed_is_refused():
    assert "cannot be paired" in refusal(Code.BAD_CONFIG, task_of, "Unseeded", **OWN)
