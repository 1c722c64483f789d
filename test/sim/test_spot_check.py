"""A task's `goal` and its batched features are held to robosuite, on every engine."""

import dataclasses
import functools
import logging

import numpy as np
import pytest

from sim.door import DOOR, Opener
from skill_marshal_core.errors import Code
from skill_marshal_core.sim.hosted.world import HostedWorld
from skill_marshal_core.sim.matched import recording, reference
from skill_marshal_core.sim.native.engine import NativeEngine
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.sim.scene import store
from skill_marshal_core.sim.stock.world import StockWorld
from support import refusal

SEED = 1
"""The script opens the door on seeds 1, 2, 3 and 5."""


@pytest.fixture
def engine():
    with NativeEngine(1) as engine:
        yield engine


@pytest.fixture
def checked(monkeypatch):
    """The trajectories that are compared with robosuite, by seed."""
    paths, compare = {}, reference.Reference.compare

    def note(self, seed, path):
        paths[seed] = path
        compare(self, seed, path)

    monkeypatch.setattr(reference.Reference, "compare", note)
    return paths


def runner(kind, engine):
    if kind == "batched":
        return lambda driver: engine.run(driver, [SEED])
    world = {"hosted": HostedWorld, "stock": StockWorld}[kind]
    return lambda driver: rollout(world(driver.task), driver, np.array([SEED]))


@functools.cache
def angles():
    """The hinge's angle after each control step of `SEED`'s episode, and the first that is past robosuite's bar."""
    seen, task = [0.0], DOOR.changed(success="final")
    hinge = task.layout.slices["hinge_qpos"].start
    rollout(NativeWorld(task), Opener(task), np.array([SEED]), watch=lambda m: seen.append(m.frame.features[0, hinge]))
    return seen, int(np.argmax(np.array(seen) > 0.3))


def shifted(steps):
    """Door with a goal that comes true this many control steps after robosuite's flag."""
    seen, opens = angles()
    return DOOR.changed(goal=f"hinge_qpos > {(seen[opens + steps] + seen[opens + steps - 1]) / 2}")


@pytest.mark.parametrize("kind", ["batched", "hosted", "stock"])
def test_a_goal_may_be_one_step_off_and_no_more_and_then_decides_on_every_engine(kind, engine):
    run, (_, opens) = runner(kind, engine), angles()
    for steps in (-1, 1):
        episodes = run(Opener(shifted(steps)))
        assert (episodes.success[0], episodes.steps[0]) == (True, opens + steps)
    for steps, cause in ((-2, "holds, but robosuite reports no success"), (2, "does not hold, but robosuite reports")):
        message = refusal(Code.PROBE_FAILED, run, Opener(shifted(steps)))
        assert f"seed {SEED} " in message and cause in message


def test_looking_ahead_leaves_the_episode_as_it_was():
    tasks = [each.changed(success="final", horizon=angles()[1] + 3) for each in (shifted(-1), DOOR.changed(goal=""))]
    one, other = (rollout(HostedWorld(task), Opener(task), np.array([SEED])).to_json() for task in tasks)
    assert one == other


def test_a_wrong_feature_is_an_error_that_names_it_and_the_seed(engine, monkeypatch):
    scene = store.load_scene(DOOR)
    (source,) = scene.tables.sources["handle_qpos"]
    wrong = {**scene.tables.sources, "handle_qpos": (dataclasses.replace(source, quantity="sin"),)}
    monkeypatch.setitem(store._LOADED, store.scene_key(DOOR), scene.changed(sources=wrong))
    message = refusal(Code.PROBE_FAILED, engine.run, Opener(), [SEED])
    assert f"seed {SEED} " in message and "feature 'handle_qpos'" in message


def test_a_probe_in_small_chunks_has_three_percent_checked(engine, checked):
    driver = Opener(DOOR.changed(horizon=2))
    for chunk in np.split(np.arange(132), 33):
        engine.run(driver, chunk)
    assert list(checked) == [0, 33, 66, 99]
    engine.run(Opener(driver.task), [500, 501])
    assert list(checked)[4:] == [500], "another probe should begin its own count"


@pytest.mark.parametrize("idle", [[5], [1, 2, 3]])
def test_an_episode_that_ends_each_way_is_checked(engine, checked, idle):
    driver = Opener(idle=idle)
    outcomes = [engine.run(driver, seeds) for seeds in ([1, 2], [3, 5])]
    assert list(checked) == [1, 5]
    assert len(checked[5].qpos) == outcomes[1].steps[1] + 1
    assert checked[1].success[-1] != checked[5].success[-1]


def test_a_goal_that_never_holds_is_found_though_the_first_episode_fails(engine):
    driver = Opener(DOOR.changed(goal="hinge_qpos > 9"), idle=[2, 3])
    message = refusal(Code.PROBE_FAILED, engine.run, driver, [2, 3, SEED])
    assert f"seed {SEED} " in message and "does not hold" in message


def test_a_goal_that_is_wrong_in_one_episode_is_found_after_both_endings_have_passed(engine):
    places = DOOR.layout.split(NativeWorld(DOOR).reset(np.array([7])).features)["door_pos"]
    driver = Opener(DOOR.changed(goal=f"{DOOR.goal} or abs(door_pos[0] - {places[0, 0]}) < 1e-9"), idle=[2])
    assert engine.run(driver, [SEED, 2]).success.tolist() == [True, False]
    assert "seed 7 " in refusal(Code.PROBE_FAILED, engine.run, driver, [2, 7])


def test_a_check_logs_no_seed_since_a_pools_are_secret(engine, caplog):
    with caplog.at_level(logging.DEBUG, "skill_marshal"):
        engine.run(Opener(DOOR.changed(horizon=2)), [2**52 + 1])
    assert engine.spot_checks.checked == 1 and str(2**52 + 1) not in caplog.text


def test_an_episode_too_long_to_keep_is_checked_over_its_last_steps(engine, checked, monkeypatch):
    monkeypatch.setattr(recording, "MAX_VALUES", 1000)
    steps = engine.run(Opener(), [SEED]).steps[0]
    path = checked[SEED]
    assert path.first_step > 0 and path.first_step + len(path.qpos) - 1 == steps and path.success[-1]


def test_a_quaternion_may_change_sign_only_where_rounding_decides_it():
    edge, other = np.array([2, 0.6, 0.8, 0, 1e-8]), np.array([2, 0.6, 0, 0, 0.8])
    flip = np.array([1, -1, -1, -1, -1])
    assert reference._turned_over(edge * flip, edge).tolist() == [False, True, True, True, True]
    assert not reference._turned_over(other * flip, other).any()
