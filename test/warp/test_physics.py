"""The warp engine on Warp's CPU device, with `native` as the oracle."""

import logging

import numpy as np
import pytest
import torch

from sim.impact import assert_warp_feels_the_impact
from skill_marshal_core.bench.workload import untrained, workload
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.native.engine import NativeEngine
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.sim.scene.store import load_scene
from skill_marshal_core.sim.warp import engine as engine_module
from skill_marshal_core.sim.warp.buffers import Buffers
from skill_marshal_core.sim.warp.compilation import Compiler, kernel_folder
from skill_marshal_core.sim.warp.controller import Controller
from skill_marshal_core.sim.warp.device import on_device
from skill_marshal_core.sim.warp.engine import WarpEngine
from skill_marshal_core.sim.warp.model import DeviceModel
from skill_marshal_core.sim.warp.trial import run_trial
from skill_marshal_core.sim.warp.world import WarpWorld
from skill_marshal_core.tasks.experts.expert import Expert
from skill_marshal_core.tasks.spec import load_task
from skill_marshal_core.training.job import Job
from skill_marshal_core.training.workbench import Workbench

PICK = load_task("pick")
BRIEF = Expert(PICK.changed(horizon=2))
SEEDS = np.array([5, 70, 7])
"""Three variants of the model."""


@pytest.fixture(scope="module", autouse=True)
def compiler():
    compiler = Compiler("cpu", workers=2)
    if compilation := compiler.pending(PICK):
        compilation.wait(lambda: None)
    with on_device("cpu"):
        yield compiler


@pytest.fixture(scope="module")
def world():
    return WarpWorld(PICK, Buffers.first_guess(PICK))


def step(world, *active):
    return world.step(torch.full((len(active), 7), 0.3), torch.tensor(active))


def test_the_compile_leaves_no_kernel_for_the_first_run(compiler):
    before = set(kernel_folder().rglob("*.o"))
    WarpEngine(compiler).run(BRIEF, SEEDS)
    assert before
    assert set(kernel_folder().rglob("*.o")) == before


@pytest.mark.parametrize("name", ["pick", "peg_in_hole"])
def test_one_control_step_matches_native(name):
    """From native's own states along noisy expert episodes, half before any contact and half in contact."""
    task, seeds = load_task(name), np.arange(100, 116)
    native, samples, before = NativeWorld(task), {"free": [], "contact": []}, {}
    touched = np.zeros(len(seeds), bool)

    def note(moment):
        touched[moment.frame.force > 0] = True
        for row in np.flatnonzero(moment.active) if before else ():
            state = {key: values[row] for key, values in before.items()}
            result = [column[row].copy() for column in moment.frame]
            sample = (seeds[row], state, moment.turn.actions[row], result)
            if moment.frame.force[row] > 1:
                samples["contact"].append(sample)
            elif not touched[row]:
                samples["free"].append(sample)
        for key in ("qpos", "qvel", "qacc_warmstart"):
            before[key] = np.array([getattr(data, key) for data in native.datas])
        before["grips"] = native.grips.copy()

    rollout(native, Expert(task, noisy=True), seeds, watch=note)
    chosen = [group[i] for group in samples.values() for i in np.linspace(0, len(group) - 1, 24, dtype=int)]
    owners, states, actions, results = zip(*chosen, strict=True)
    features, reward, success, force = (np.array(column) for column in zip(*results, strict=True))

    warp = WarpWorld(task, Buffers.first_guess(task))
    warp.reset(np.array(owners))
    for key in before:
        warp.rows[key][:] = torch.tensor(np.array([state[key] for state in states]))
    frame = warp.step(torch.tensor(np.array(actions)), torch.ones(len(chosen), dtype=torch.bool))
    warp.check()

    poses = task.layout.columns(key for key in task.features if key.endswith(("_pos", "_qpos", "_quat")))
    error = abs(frame.features.numpy() - features)[:, poses].max(axis=1)
    # float32 explains free air. In contact, rounding can also make a contact begin a substep apart.
    assert error[:24].max() < 2e-5
    assert np.median(error[24:]) < 1e-4
    assert error[24:].max() < 2e-3
    assert np.median(abs(frame.force.numpy()[24:] / force[24:] - 1)) < 0.02
    np.testing.assert_allclose(frame.reward, reward, atol=2e-3)
    np.testing.assert_array_equal(frame.success, success)


def test_an_impact_between_two_control_steps_matches_native(world):
    assert_warp_feels_the_impact(world, PICK, SEEDS)


def test_a_hand_that_the_task_does_not_list_has_natives_speed(compiler):
    driver = untrained(BRIEF.task.changed(features={"cube_pos": 3}))
    expected = rollout(NativeWorld(driver.task), driver, SEEDS).peak_speed
    assert expected.min() > 0
    np.testing.assert_allclose(WarpEngine(compiler).run(driver, SEEDS).peak_speed, expected, rtol=0.01)


def test_a_device_that_moves_the_arm_wrongly_fails_its_trial(monkeypatch):
    monkeypatch.setattr(Controller, "set_torques", lambda *_: None)
    with pytest.raises(MarshalError, match="from native on pick"):
        run_trial(PICK, 2)


def test_a_reset_matches_native(world):
    expected = NativeWorld(PICK).reset(SEEDS)
    np.testing.assert_allclose(world.reset(SEEDS).features, expected.features, rtol=1e-3, atol=1e-3)


def test_a_composition_of_networks_matches_native_under_noise(compiler):
    shipped = workload("peg_in_hole")
    composition, ecms = shipped.composition, shipped.ecms
    task = composition.task.changed(noise={"observation_sigma": 0.002, "action_drop": 0.1})
    program = Program(composition.model_copy(update={"task": task, "phases": composition.phases[:2]}), ecms)
    with NativeEngine(1) as native:
        pool = native.run(program, range(32))
    # Contact magnifies rounding, so episodes are compared only up to the insertion, and the gentlest at that.
    handed_over = pool[pool.phase == 1]
    expected = handed_over[np.argsort(handed_over.peak_force)[:3]]
    with pytest.MonkeyPatch.context() as patch:
        # Its few kernels beyond those of `pick` compile here, which saves starting a process.
        patch.setattr(compiler, "pending", lambda _: None)
        actual = WarpEngine(compiler).run(program, expected.seeds)
    assert len(actual) == 3
    for column in ("seeds", "success", "steps", "phase", "broken"):
        np.testing.assert_array_equal(getattr(actual, column), getattr(expected, column))
    np.testing.assert_allclose(actual.reward, expected.reward, rtol=1e-3)
    # The peg brushes the plate on its way, and one step's speed shows that more than the sum of rewards does.
    np.testing.assert_allclose(actual.peak_speed, expected.peak_speed, rtol=0.05)


def test_finished_worlds_are_dropped_and_the_rest_keep_their_model_and_state(world):
    world.reset(SEEDS)
    for _ in range(3):
        together = step(world, True, True, True)
    world.reset(SEEDS)
    sizes = []
    for active in [(True, True, True), (False, True, True), (False, False, True)]:
        alone = step(world, *active)
        sizes.append(world.stepped)
    assert sizes == [3, 2, 1]
    assert torch.equal(alone.features[2], together.features[2])


def test_batches_keep_the_order_of_the_seeds_and_report_progress(compiler):
    reports = []
    split = WarpEngine(compiler, batch=2).run(BRIEF, SEEDS, reports.append)
    assert split.to_json() == WarpEngine(compiler).run(BRIEF, SEEDS).to_json()
    assert reports == [0, 0, 2, 0, 0, 1]


def test_a_run_can_be_cancelled_inside_a_batch_and_the_engine_used_again(compiler):
    def cancel(_):
        raise InterruptedError

    engine = WarpEngine(compiler)
    with pytest.raises(InterruptedError):
        engine.run(BRIEF, SEEDS, cancel)
    assert engine.run(BRIEF, SEEDS).steps.tolist() == [2, 2, 2]


@pytest.mark.parametrize("tight", [Buffers(contacts=2, constraints=320), Buffers(contacts=48, constraints=16)])
def test_an_overflow_is_grown_and_rerun(compiler, caplog, tight):
    with caplog.at_level(logging.INFO, "skill_marshal.sim"):
        actual = WarpEngine(compiler, buffers=tight).run(BRIEF, SEEDS)
    assert "overflowed" in caplog.text
    np.testing.assert_allclose(actual.reward, WarpEngine(compiler).run(BRIEF, SEEDS).reward, rtol=1e-5)


def test_an_overflow_in_the_last_step_that_room_cannot_cure_is_an_error(compiler, monkeypatch):
    monkeypatch.setattr(engine_module, "_LARGEST_BUFFER", 320)
    monkeypatch.setattr(Buffers, "grown", lambda self, _: self._replace(matches=640))
    with pytest.raises(MarshalError, match="more room does not help") as caught:
        WarpEngine(compiler, buffers=Buffers(2, 320)).run(Expert(PICK.changed(horizon=1)), SEEDS)
    assert caught.value.code == Code.PROBE_FAILED


def blow_up(monkeypatch, seed, times):
    """Gives the episode of `seed` an absurd speed in its first runs. Returns the seeds of each reset."""
    resets, reset = [], WarpWorld.reset

    def spoil(world, seeds):
        frame = reset(world, seeds)
        resets.append(seeds.tolist())
        if len(resets) <= times:
            world.rows["qvel"][resets[-1].index(seed), 0] = 1e15
        return frame

    monkeypatch.setattr(WarpWorld, "reset", spoil)
    return resets


@pytest.mark.parametrize("driver", [BRIEF, untrained(BRIEF.task)], ids=["expert", "network"])
def test_an_episode_that_blows_up_runs_again_alone(compiler, monkeypatch, caplog, driver):
    engine = WarpEngine(compiler)
    expected = engine.run(driver, SEEDS)
    resets = blow_up(monkeypatch, 70, times=2)
    actual = engine.run(driver, SEEDS)
    assert resets == [[5, 70, 7], [70], [70]]
    assert "seed 70" in caplog.text
    for column, values in expected.to_json().items():
        assert actual.to_json()[column] == pytest.approx(values, rel=1e-4)


def test_a_blow_up_that_comes_back_is_a_fault_that_names_its_seed(compiler, monkeypatch):
    blow_up(monkeypatch, 70, times=3)
    with pytest.raises(MarshalError, match=r"seed 70 cannot be scored.*BADQACC"):
        WarpEngine(compiler).run(BRIEF, SEEDS)


def test_a_lent_world_raises_in_the_step_that_blows_up(compiler, monkeypatch):
    blow_up(monkeypatch, 70, times=1)
    with WarpEngine(compiler, batch=4).lend(PICK) as lent:
        lent.reset(SEEDS)
        with pytest.raises(MarshalError, match="seed 70 cannot be scored"):
            step(lent, True, True, True)


def test_the_largest_scene_keeps_the_solver_that_rebuilds_its_hessian():
    assert not DeviceModel(load_scene(load_task("pick_place_multi")), 1).model.is_sparse


def test_a_finished_row_that_fills_a_spare_world_does_no_harm(world, monkeypatch):
    """A GPU steps a round number of worlds."""
    monkeypatch.setattr(world._simulator, "round_up", lambda _: 4)
    world.reset(SEEDS)
    expected = step(world, True, True, True)
    world.reset(SEEDS)
    world.rows["qpos"][1] = world.rows["qvel"][1] = torch.nan
    actual = step(world, True, False, True)
    world.check()
    assert torch.equal(actual.features[::2], expected.features[::2])
    assert actual.features.isfinite().all()


def test_sac_trains_on_a_lent_world(compiler):
    task = PICK.changed(horizon=3)
    settings = {"steps": 12, "episodes": 2, "warm_up": 0, "update_ratio": 1, "hidden": [4], "batch": 4}
    job = Job(atomic(task), "sac", settings=settings)
    with WarpEngine(compiler, batch=4).lend(task) as lent:
        on_warp = job.run(1, "x", Workbench(lent, "warp"))["atomic"]
    on_native = job.run(1, "x", Workbench(NativeWorld(task), "native"))["atomic"]
    assert on_warp.contract.provenance["engine"] == "warp"
    assert np.allclose(on_warp.input_mean, on_native.input_mean, atol=1e-2)
