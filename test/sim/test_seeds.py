"""An episode is a function of its seed."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from skill_marshal_core.bench.workload import workload
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.engine import MAX_SEED
from skill_marshal_core.sim.native.engine import NativeEngine
from skill_marshal_core.sim.stock.engine import StockEngine
from skill_marshal_core.tasks.experts.expert import Expert
from skill_marshal_core.tasks.spec import load_task

SEEDS = np.array([0, 1, 5, 8, 9, 32, 37, MAX_SEED])
NOISE = {"observation_sigma": 0.002, "action_drop": 0.05}


@pytest.mark.parametrize("name", ["networks", "noisy expert"])
def test_native_gives_the_same_bits_for_any_workers_batch_and_order(name):
    driver = workload("peg_in_hole") if name == "networks" else Expert(load_task("pick").changed(noise=NOISE), True)
    with NativeEngine(1) as engine:
        expected = engine.run(driver, SEEDS)
    assert len(set(expected.reward)) == len(SEEDS)
    for workers, batch in [(1, 1), (2, 3), (3, 64)]:
        order = np.random.default_rng(batch).permutation(len(SEEDS))
        with NativeEngine(workers, batch) as engine:
            assert engine.run(driver, SEEDS[order]).to_json() == expected[order].to_json()


def test_stock_gives_the_same_bits_for_any_workers_and_order():
    driver = Expert(load_task("pick").changed(horizon=4, noise=NOISE), noisy=True)
    with StockEngine(1) as one, StockEngine(2) as two:
        assert one.run(driver, [3, 4, 35]).to_json() == two.run(driver, [35, 4, 3])[::-1].to_json()


def test_engines_in_two_threads_do_not_share_a_world():
    driver = Expert(load_task("pick").changed(horizon=4), noisy=True)

    def run(seed):
        with StockEngine(1) as engine:
            return engine.run(driver, [seed]).to_json()

    expected = [run(3), run(4)]
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(run, [3, 4])) == expected


def test_whole_episodes_end_as_they_do_on_stock():
    driver = Expert(load_task("pick").changed(horizon=35, noise=NOISE), noisy=True)
    with NativeEngine(1) as native, StockEngine(1) as stock:
        fast, reference = native.run(driver, SEEDS[:4]), stock.run(driver, SEEDS[:4])
    assert 0 < reference.successes < 4
    assert fast.success.tolist() == reference.success.tolist()
    assert fast.steps.tolist() == reference.steps.tolist()


@pytest.mark.parametrize("name", ["pick", "stack"])
def test_stopping_early_saves_steps_and_changes_no_outcome(name):
    driver = Expert(load_task(name), noisy=True)
    with NativeEngine(1) as engine:
        early, whole = engine.run(driver, SEEDS), engine.run(driver, SEEDS, stop_early=False)
    assert 0 < whole.successes < len(SEEDS)
    assert early.success.tolist() == whole.success.tolist()
    assert (whole.steps == driver.task.horizon).all()
    assert ((early.steps < whole.steps) == early.success).all()


@pytest.mark.parametrize("seeds", [[], [-1], [MAX_SEED + 1]])
def test_bad_seeds_are_refused(seeds):
    with NativeEngine(1) as engine, pytest.raises(MarshalError, match="at least one seed") as caught:
        engine.run(Expert(load_task("pick")), seeds)
    assert caught.value.code == Code.BAD_PARAMETER
