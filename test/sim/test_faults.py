"""What a fast engine cannot run goes to stock, and what MuJoCo cannot simulate is an error."""

import logging

import numpy as np
import pytest

from skill_marshal_core.bench.workload import untrained
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.stock.world import StockWorld
from skill_marshal_core.tasks.spec import load_task

PICK = load_task("pick").changed(horizon=3, features={"robot0_eef_pos": 3, "cube_pos": 3})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"controller": {"type": "JOINT_VELOCITY"}, "action_size": 8}, "not JOINT_VELOCITY"),
        ({"controller": {"type": "JOINT_POSITION"}, "action_size": 8}, "not JOINT_POSITION"),
        ({"options": {"lite_physics": False}}, "lite_physics"),
    ],
)
def test_an_unsupported_task_runs_on_stock_with_the_reason(changes, cause, caplog, monkeypatch):
    task, logger = PICK.changed(**changes), logging.getLogger("skill_marshal.sim")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    with Engines(1) as engines:
        assert {engines.choose(name, task, 1).engine.name for name in ("auto", "warp")} == {"stock"}
        engine, reason = engines.choose("native", task, 1)
        episodes = engine.run(untrained(task), [0])
    assert engine.name == "stock"
    assert cause in reason
    assert reason in caplog.text
    assert episodes.steps.tolist() == [3]
    assert episodes.reward[0] > 0


def test_the_joint_velocity_controller_holds_the_arm_against_gravity():
    world = StockWorld(PICK.changed(controller={"type": "JOINT_VELOCITY"}, action_size=8))
    start = world.reset(np.array([0]))
    for _ in range(5):
        frame = world.step(np.zeros((1, 8)), np.ones(1, bool))
    np.testing.assert_allclose(frame.features[0, :3], start.features[0, :3], atol=1e-3)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"robots": ["Pandas"]}, "did you mean 'Panda'"),
        ({"features": {"cube_position": 3}}, "valid choices: robot0_joint_pos"),
        ({"features": {"cube_pos": 4}}, "has 3 values, not 4"),
        ({"action_size": 6}, "action_size must be 7"),
    ],
)
def test_a_task_that_robosuite_cannot_build_names_the_cause(changes, cause):
    task = PICK.changed(**changes)
    with Engines(1) as engines, pytest.raises(MarshalError, match=cause) as caught:
        engines.choose("auto", task, 1).engine.run(untrained(task), [0])
    assert caught.value.code == Code.BAD_CONFIG


@pytest.mark.parametrize("name", ["native", "stock"])
def test_a_blow_up_is_an_error_and_the_engine_then_recovers(name, monkeypatch):
    """MuJoCo answers a blow-up by resetting the state, and the episode would go on as if nothing had happened."""
    world = NativeWorld if name == "native" else StockWorld
    reset = world.reset

    def reset_and_hurl(self, seeds):
        frame = reset(self, seeds)
        if seeds[-1] == 12:
            (self.datas[len(seeds) - 1] if name == "native" else self.env.sim.data).qvel[-1] = 1e12
        return frame

    monkeypatch.setattr(world, "reset", reset_and_hurl)
    with Engines(1) as engines:
        engine = engines.choose(name, PICK, 2).engine
        before = engine.run(untrained(PICK), [11, 13])
        with pytest.raises(MarshalError, match=r"seed 12 cannot be scored: MuJoCo warned .*BADQVEL") as caught:
            engine.run(untrained(PICK), [11, 12])
        assert engine.run(untrained(PICK), [11, 13]).to_json() == before.to_json()
    assert caught.value.code == Code.PROBE_FAILED


def test_a_nan_command_is_an_error():
    world = NativeWorld(PICK)
    world.reset(np.array([1]))
    with pytest.raises(MarshalError, match="BADCTRL"):
        world.step(np.full((1, 7), np.nan), np.ones(1, bool))
