"""Which tasks of a user's own are batched, and that they then follow stock robosuite."""

import logging
import os
from pathlib import Path

import numpy as np
import pytest

from sim.door import DOOR, Opener, with_all_features
from skill_marshal_core.bench.agreement import close_share
from skill_marshal_core.bench.one_step import step_errors
from skill_marshal_core.sim.choice import decide
from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.sim.matched import trial
from skill_marshal_core.sim.modules import VARIABLE
from skill_marshal_core.sim.native.engine import NativeEngine
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.sim.scene import store
from skill_marshal_core.sim.stock.compat import load_robosuite
from skill_marshal_core.sim.stock.world import StockWorld
from skill_marshal_core.tasks.spec import load_task
from skill_marshal_core.training.workbench import open_workbench
from support import Flailing

OWN = {"modules": ["own_robosuite"]}
NEVER = "robot0_eef_pos[2] > 9"


@pytest.fixture(scope="module", autouse=True)
def _allow_the_module():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(VARIABLE, os.fspath(Path(__file__).with_name("own_robosuite.py")))
        yield


def assert_follows_stock(driver, seeds=(7, 40)):
    assert decide("native", driver.task).world == "batched", store.unsupported(driver.task)
    errors = step_errors(driver, seeds)
    assert errors.start < 1e-6
    assert close_share(errors, "native") >= 0.9
    assert np.median(errors.joints) < 1e-9
    assert not errors.flags.any()
    with NativeEngine(1) as engine:
        engine.run(driver, seeds)
    assert engine.spot_checks.checked


def test_door_follows_stock_until_it_opens():
    driver = Opener(with_all_features())
    assert_follows_stock(driver, [1])
    assert rollout(NativeWorld(driver.task), driver, np.array([1])).success.all()


@pytest.mark.parametrize(
    "changes",
    [
        {"robots": ["UR5e"]},
        {"robots": ["IIWA"]},
        {"robots": ["Jaco"], "controller": {"frame": "world", "kp": 90}, "rate": 10},
        {"controller": {"type": "OSC_POSITION", "options": {"uncouple_pos_ori": False}}},
        {"options": {"gripper_types": "RobotiqThreeFingerGripper"}},
        {"options": {"gripper_types": "InspireRightHand"}},
        {"environment": "TwoArmLift", "robots": ["Panda", "Panda"], "goal": "pot_pos[2] > 0.97"},
        {"environment": "Lift", "robots": ["Baxter"], "goal": "cube_pos[2] > 0.84"},
        {"environment": "NutAssemblyRound", "robots": ["Sawyer"], "goal": NEVER},
        {"environment": "ToolHang", "goal": NEVER, "features": ["robot0_eef_pos", "frame_to_robot0_eef_quat"]},
    ],
    ids=lambda changes: str(next(iter(changes.values()))),
)
def test_other_arms_grippers_and_environments_follow_stock(changes):
    assert_follows_stock(Flailing(with_all_features(horizon=6, **changes)))


def test_each_world_has_its_own_door():
    seeds, driver = np.array([3, 35, 4]), Opener(DOOR.changed(horizon=30))
    assert len(set(DOOR.layout.split(NativeWorld(DOOR).reset(seeds).features)["door_pos"][:, 0])) == 3
    with NativeEngine(1) as together, NativeEngine(2, batch=1) as apart:
        assert together.run(driver, seeds).to_json() == apart.run(driver, seeds[::-1])[::-1].to_json()


def test_only_the_listed_features_must_match_and_none_does_by_lying_still():
    task = with_all_features(environment="Gauged", horizon=4, **OWN)
    unmatched = ["shut_hinge", "flags", "always", "late", "own-state"]
    assert store.unsupported(task).endswith(", ".join(f"'{name}'" for name in unmatched))
    listed = {name: size for name, size in task.features.items() if name not in unmatched}
    assert_follows_stock(Flailing(task.changed(features=listed)))


def test_a_reset_of_the_users_own_draws_every_start():
    task, seeds = DOOR.changed(environment="Ajar", **OWN), np.arange(100, 112)
    stock = StockWorld(task)
    expected = np.concatenate([stock.reset(seed).features for seed in seeds[:, None]])
    assert set(task.layout.split(expected)["handle_qpos"][:, 0]) == {0, 0.1}
    np.testing.assert_allclose(NativeWorld(task).reset(seeds).features, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"goal": ""}, "the task has no 'goal'"),
        ({"rate": 30}, "at 30 control steps a second"),
        ({"robots": ["PandaOmron"], "action_size": 12}, "not PandaOmron's part 'base'"),
        ({"controller": {"options": {"input_type": "absolute"}}}, "steps from -1 to 1"),
        ({"environment": "Slippery", **OWN}, "Slippery edits its model's geom_friction"),
        ({"environment": "Fussy", **OWN}, "moved every joint at random, it raised ValueError"),
        ({"controller": {"composite": "GENTLE"}, **OWN}, "the composite controller GENTLE"),
    ],
)
def test_the_log_names_what_keeps_a_task_hosted(changes, cause, caplog):
    task = DOOR.changed(**changes)
    with Engines(1) as engines, caplog.at_level(logging.INFO, "skill_marshal.sim"):
        assert engines.choose("native", task, 1).engine.name == "native"
    assert "robosuite hosts the kernel" in caplog.messages[-1] and cause in caplog.messages[-1]


def test_the_sources_are_found_once_for_every_goal_and_choice_of_features(monkeypatch):
    scene = store.load_scene(DOOR)
    monkeypatch.setattr(store, "_LOADED", {})
    monkeypatch.setattr(trial, "match_scene", lambda task: pytest.fail("it should come from the cache"))
    other = DOOR.changed(goal="door_pos[0] > 0", features={"door_pos": 3})
    assert store.unsupported(other) is None
    assert store.load_scene(other).tables == scene.tables


def test_an_edited_module_outdates_the_cached_scene(tmp_path, monkeypatch):
    module = tmp_path / "edited_door.py"
    monkeypatch.setenv(VARIABLE, str(module))
    task, paths = DOOR.changed(modules=["edited_door"]), set()
    for text in ("A = 1", "A = 1", "A = 2"):
        module.write_text(text)
        paths.add(store.scene_path(task))
    assert len(paths) == 2


def test_an_edit_to_what_a_module_imports_outdates_the_cached_scene(monkeypatch):
    task = DOOR.changed(environment="Ajar", **OWN)
    paths, door = (
        [store.scene_path(task), store.scene_path(task)],
        load_robosuite().environments.REGISTERED_ENVS["Door"],
    )
    monkeypatch.setattr(door, "_handle_xpos", np.ones(3))
    paths.append(store.scene_path(task))
    monkeypatch.setattr(door, "_post_action", lambda self, action: (0, False, {}))
    paths.append(store.scene_path(task))
    assert paths[0] == paths[1] and len(set(paths)) == 3


def test_training_that_needs_the_reward_stays_hosted():
    driver = Opener(DOOR.changed(horizon=2))
    with open_workbench(DOOR) as rewarded, open_workbench(DOOR, rewarded=False) as batched:
        assert isinstance(batched.world, NativeWorld)
        assert rollout(rewarded.world, driver, np.array([0])).reward[0] > 0


def test_a_shipped_task_with_a_goal_keeps_its_rules_and_reward():
    plain = load_task("place").changed(horizon=5)
    with NativeEngine(1) as engine:
        runs = [engine.run(Flailing(task), [1, 2]).to_json() for task in (plain, plain.changed(goal=NEVER))]
    assert runs[0] == runs[1] and engine.spot_checks.checked == 1
