"""What a Gymnasium task's file may say, and what is found for it."""

import logging

import numpy as np
import pytest

from gym_tasks import REACH, moving, reach
from skill_marshal_core.errors import Code
from skill_marshal_core.sim.action_range import action_range
from skill_marshal_core.sim.simulators import check_task
from skill_marshal_core.tasks.spec import Task, load_task
from support import linear_ecm, refusal


def refused(keys=None, **options):
    return refusal(Code.BAD_CONFIG, reach, keys, **options)


def test_features_are_the_keys_of_a_dict_or_else_observation():
    assert reach().features == {"gap": 2, "last": 2}
    assert reach(shape="box").features == {"observation": 2}
    pixels, nested = reach(shape="pixels"), reach({"features": ["eyes_top", "gap"]}, shape="nested")
    assert (pixels.features, pixels.images["observation"].size) == ({}, (4, 6))
    assert nested.features == {"gap": 2}
    assert {name: camera.size for name, camera in nested.images.items()} == {"eyes_top": (4, 6), "eyes_side": (4, 6)}
    assert "'eyes_top' is an image" in refused({"goal": "eyes_top[0] > 1"}, shape="nested")


def test_a_stored_task_opens_whole_and_holds_only_its_own_keys():
    for task in (reach(), reach(shape="pixels", limit=None)):
        assert Task.model_validate_json(task.to_bytes()) == load_task(task.model_dump(mode="json")) == task
        assert not task.model_dump().keys() & {"robots", "controller", "dynamics"}
    pick = load_task("pick")
    assert load_task({"base": "pick", "simulator": "robosuite"}).id == pick.id and b"simulator" not in pick.to_bytes()


@pytest.mark.parametrize("key", ["robots", "controller", "dynamics", "cameras", "base"])
def test_robosuites_keys_are_refused_by_name(key):
    assert f"only 'simulator: robosuite' reads '{key}'" in refused({key: {}})


def test_gymnasiums_keys_are_refused_elsewhere():
    assert "'simulator: gymnasium' reads 'runtime'" in refusal(
        Code.BAD_CONFIG, load_task, {"base": "pick", "runtime": "other"}
    )
    unnamed = {key: value for key, value in REACH.items() if key != "simulator"}
    assert "needs 'simulator: gymnasium'" in refusal(Code.BAD_CONFIG, load_task, unnamed)
    assert "'robosuite' or 'gymnasium'" in refused({"simulator": "gym"})


@pytest.mark.parametrize("runtime", ["", "other"])
def test_no_key_imports_a_module_that_is_not_allowed(runtime, tmp_path, monkeypatch):
    (tmp_path / "stranger.py").write_text("raise ValueError('it ran')")
    monkeypatch.syspath_prepend(tmp_path)
    for keys in ({"modules": ["stranger"]}, {"environment": "stranger:Env-v0"}):
        assert "'stranger', which is not allowed here" in refused({**keys, "runtime": runtime})
    assert "may import the module 'stranger'" in refused({"runtime": runtime}, inner=[{"id": "stranger:Env-v0"}])
    assert "names a module" in refusal(Code.BAD_CONFIG, reach().changed, environment="stranger:Env-v0")


@pytest.mark.parametrize("text", ["stranger:0-v0", "stranger:", "stranger: a b", "stranger:Env-v0!", "2-stranger:Env"])
def test_an_option_cannot_hide_a_module_behind_a_malformed_id(text):
    assert f"may import the module '{text.partition(':')[0]}'" in refused(inner=text)


@pytest.mark.parametrize("text", ["cuda:0", "cpu:0", "12:30", "https://example.org/a", "the goal: a cube", "a:b:c"])
def test_an_option_may_hold_a_colon_that_names_no_module(text):
    assert reach().changed(options={"note": text}).options == {"note": text}


def test_a_module_before_the_id_is_the_same_as_a_listed_one():
    assert reach({"modules": [], "environment": "own_gymnasium:OwnReach-v0"}) == reach()


def test_what_cannot_be_made_or_driven_names_its_cause():
    assert "under 'modules'" in refused({"environment": "Lost-v0"})
    assert "unexpected keyword argument 'colour'" in refused(colour="red")
    assert "its actions are Discrete(3)" in refused(discrete=True)
    assert "open no window" in refused(render_mode="human")
    assert "no runtime 'lost'" in refused({"runtime": "lost"})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"features": {"gap": 3}}, "the size of 'gap' is 3, but OwnReach-v0 has 2"),
        ({"features": {"gaps": 2}}, "did you mean 'gap'"),
        ({"action_max": [1, 1]}, "action_max is [1.0, 1.0], but OwnReach-v0 has [5.0, 5.0]"),
        ({"image_features": {"top": [4, 6]}}, "unknown image 'top'"),
    ],
)
def test_listed_sizes_are_held_to_the_environments(changes, cause):
    assert cause in refusal(Code.BAD_CONFIG, check_task, reach().changed(**changes))


def test_the_range_of_actions_is_the_environments_and_part_of_the_contract(caplog):
    task = reach({"name": "ranged"})
    assert np.array_equal(action_range(task), [[-5, -5], [5, 5]]) and reach(limit=1).controller.unit_actions
    assert np.isinf(action_range(reach(limit=None))).all()
    with caplog.at_level(logging.WARNING):
        moving(task)
        assert not caplog.text
        task.check_fits(linear_ecm(np.eye(2), np.zeros(2), ["gap"]), "it")
    assert "is clipped to [-1, 1]" in caplog.text
    other = linear_ecm(np.eye(2), np.zeros(2), ["gap"], **reach(limit=2).control_terms)
    assert "trained with input_max [2.0, 2.0]" in refusal(Code.CONTRACT_MISMATCH, task.check_fits, other, "it")


def test_a_task_needs_a_goal_or_a_word_on_success():
    assert "neither 'is_success' nor 'success'" in refused(key="")
    check_task(reach({"goal": "norm(gap) < 1"}, key=""))
    check_task(reach(key="success", ends=9))


@pytest.mark.parametrize(
    ("luck", "cause", "cured"),
    [
        ("global", "a start: 'gap' differs when it is reset with the same seed again", True),
        ("steps", "step 1: 'gap' differs", True),
        ("shared", "step 1: 'gap' differs with the same seed once there is a second copy", True),
        ("leftover", "a start: 'last' differs", False),
        ("constructor", "a start: 'gap' differs with the same seed once there is a second copy", False),
    ],
)
def test_an_episode_that_is_no_function_of_its_seed_is_refused_with_a_remedy(luck, cause, cured):
    assert cause in refused(luck=luck) and "'reseed: true'" in refused(luck=luck)
    if cured:
        check_task(reach({"reseed": True}, luck=luck))
    else:
        assert "in a wrapper" in refused({"reseed": True}, luck=luck)


def test_an_environment_with_one_start_is_pointed_out(caplog):
    reach(luck="fixed")
    assert "began alike with each of 4 seeds" in caplog.text
