"""The warp engine on a real GPU, whose CUDA graphs and solver kernel Warp's CPU device does not have."""

import logging

import numpy as np
import onnx
import pytest

from sim.impact import assert_warp_feels_the_impact
from skill_marshal_core.bench.workload import untrained, workload
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.ecm.format import parse_ecm
from skill_marshal_core.ecm.save_ecm import encode
from skill_marshal_core.errors import MarshalError
from skill_marshal_core.sim.engines import WARP_EPISODES_PER_CORE, Engines
from skill_marshal_core.sim.native.engine import NativeEngine
from skill_marshal_core.sim.warp import gpu
from skill_marshal_core.sim.warp.compilation import Compiler
from skill_marshal_core.sim.warp.qualification import Qualifier
from skill_marshal_core.sim.warp.witness import candidates
from skill_marshal_core.tasks.spec import load_task

pytestmark = pytest.mark.skipif(gpu.gpu_name() is None, reason="needs an NVIDIA GPU")

PICK = load_task("pick")
SEEDS = np.arange(300)
"""They fill no round number of worlds, and need three sizes of graph as they finish."""


@pytest.fixture(scope="module")
def compiler():
    compiler = Compiler(gpu.DEVICE, workers=8)
    if compilation := compiler.pending(PICK):
        compilation.wait(lambda: None)
    return compiler


@pytest.fixture(scope="module")
def open_warp(compiler):
    from skill_marshal_core.sim.warp.engine import WarpEngine

    return lambda **options: WarpEngine(compiler, **{"batch": 512, **options})


def assert_follows_native(warp, driver):
    """Contact magnifies float32's rounding, so a few episodes may part ways."""
    with NativeEngine(4) as native:
        expected, actual = (engine.run(driver, SEEDS) for engine in (native, warp))
    np.testing.assert_array_equal(actual.seeds, SEEDS)
    alike = (actual.success == expected.success) & (actual.steps == expected.steps) & (actual.phase == expected.phase)
    assert alike.mean() > 0.9
    assert np.median(abs(actual.reward / expected.reward - 1)) < 1e-3
    assert np.isclose(actual.peak_speed, expected.peak_speed, rtol=0.02).mean() > 0.9
    assert np.isclose(actual.peak_force, expected.peak_force, rtol=0.05).mean() > 0.8


def test_networks_follow_native_under_noise_and_delay(open_warp):
    shipped = workload("pick")
    task = PICK.changed(noise={"observation_sigma": 0.001, "action_drop": 0.05}, action_delay=1)
    assert_follows_native(open_warp(), Program(shipped.composition.model_copy(update={"task": task}), shipped.ecms))


def test_an_onnx_policy_follows_native(open_warp):
    text = "g (float[1,3] obs) => (float[1,7] action) { action = MatMul(obs, W) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(3 * np.eye(3, 7, dtype=np.float32), "W"))
    ports = {"observations": [{"name": "obs", "shape": [1, 3]}], "action": {"name": "action", "shape": [1, 7]}}
    header = {"task": "pick", "features": ["gripper_to_cube_pos"], "output": "linear"}
    graph = np.frombuffer(model.SerializeToString(), np.uint8)
    ecm = parse_ecm(encode({**header, "onnx": {**ports, "action_size": 7}}, {"onnx": graph}))
    assert_follows_native(open_warp(), Program(atomic(PICK.changed(horizon=10), "reach"), {"reach": ecm}))


def test_batches_follow_native_in_the_order_of_their_seeds(open_warp):
    assert_follows_native(open_warp(batch=128), workload("pick"))


def test_an_overflow_under_a_graph_is_grown_and_rerun(open_warp, caplog):
    from skill_marshal_core.sim.warp.buffers import Buffers

    with caplog.at_level(logging.INFO, "skill_marshal.sim"):
        assert_follows_native(open_warp(buffers=Buffers(contacts=2, constraints=320)), workload("pick"))
    assert "overflowed" in caplog.text


def test_an_impact_between_two_control_steps_matches_native_under_a_graph(open_warp):
    with open_warp().lend(PICK) as world:
        assert_warp_feels_the_impact(world, PICK, SEEDS)


def test_a_blow_up_under_a_graph_names_its_seed(open_warp):
    with open_warp().lend(PICK) as world:
        features = world.reset(SEEDS).features
        world.rows["qvel"][170, 0] = 1e15
        with pytest.raises(MarshalError, match="seed 170 cannot be scored"):
            world.step(0 * features[:, :7], features[:, 0].isfinite())


def test_objects_that_start_inside_each_other_do_not_fail_the_solver(open_warp, caplog):
    """One seed in twenty starts so. These three put the bread in the cereal."""
    task = load_task("pick_place_multi").changed(horizon=1)
    episodes = open_warp().run(untrained(task), np.tile([453, 1555, 4293], 500))
    assert episodes.steps.tolist() == [1] * 1500
    assert "blew up" not in caplog.text


def test_sac_trains_on_the_card(compiler):
    from skill_marshal_core.training.job import Job
    from skill_marshal_core.training.workbench import open_workbench

    task, means = PICK.changed(horizon=3), []
    settings = {"steps": 12, "episodes": 2, "warm_up": 0, "update_ratio": 1, "hidden": [4], "batch": 4}
    for engine in ("warp", "native"):
        with open_workbench(task, engine) as bench:
            means.append(Job(atomic(task), "sac", settings=settings).run(1, "x", bench)["atomic"].input_mean)
    assert np.allclose(*means, atol=1e-2)


def test_auto_takes_the_card_once_the_task_has_qualified(compiler):
    standing = Qualifier(gpu.DEVICE, workers=8).wait(PICK, candidates(PICK, None))
    assert standing.passed, standing.reason
    with Engines(workers=1) as engines:
        engine, reason = engines.choose("auto", PICK, WARP_EPISODES_PER_CORE)
        assert (engine.name, gpu.gpu_name() in reason) == ("warp", True)
        assert engine.run(workload("pick"), SEEDS).success.mean() > 0.9
