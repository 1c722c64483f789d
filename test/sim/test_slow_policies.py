"""Worlds of one episode that share a slow policy."""

import numpy as np
import pytest

from camera_skills import camera_file
from drift import FATAL, FAULTY, Drift
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.ecm.format import parse_ecm
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.policies.planner import Planner
from skill_marshal_core.sim.engine import WarmUp
from skill_marshal_core.sim.hosted.world import HostedWorld
from skill_marshal_core.sim.pool import EpisodePool
from skill_marshal_core.tasks.spec import load_task
from support import refusal

TASK = load_task({"base": "pick", "horizon": 30})
SEEDS = np.arange(24) * 7


class Slow(Planner):
    """Notes the size of each batch that it is given."""

    def __init__(self, planner, batch, failure=None):
        self.planner, self.batch, self.failure, self.sizes = planner, batch, failure, []

    def plan(self, queries):
        if self.failure and len(self.sizes) > 2:
            raise self.failure
        self.sizes.append(len(queries))
        return self.planner.plan(queries)


def program(batch=1, failure=None, task=TASK):
    made = Program(atomic(task), {"atomic": parse_ecm(camera_file(task, chunk=3, format=2))})
    policy = made.policies["atomic"]
    policy.planner = Slow(policy.planner, batch, failure)
    return made, policy.planner.sizes


def run(pool, driver, seeds=SEEDS, progress=lambda _: None):
    return pool.run(driver, np.asarray(seeds), progress, True).to_json()


@pytest.fixture(params=[1, 2], ids=["one worker", "two workers"], scope="module")
def pool(request):
    pool = EpisodePool(Drift, request.param)
    pool.workers = request.param
    yield pool
    pool.close()


def test_batches_stay_full_and_change_no_episode(pool):
    (plain, asked_singly), (slow, sizes), done = program(), program(4 * pool.workers), []

    assert run(pool, slow, progress=done.append) == run(EpisodePool(Drift, 1), plain)

    assert sum(sizes) == len(asked_singly) and sum(done) == len(SEEDS)
    assert max(sizes) == 4 and np.mean(sizes) > 3


def test_a_warm_up_uses_the_same_model(pool):
    slow, sizes = program(4)
    run(pool, WarmUp(slow), [1, 2])
    assert sum(sizes) == 2


def test_a_failure_of_the_policy_or_a_world_is_an_error_and_the_pool_lives_on(pool):
    dead = MarshalError(Code.PROBE_FAILED, "the runtime ended")
    assert refusal(Code.PROBE_FAILED, run, pool, program(4, dead)[0]) == "the runtime ended"
    assert refusal(Code.PROBE_FAILED, run, pool, program(4)[0], [1, 2, FAULTY, 3]) == "it blew up"
    assert run(pool, program(4)[0])["seeds"] == SEEDS.tolist()


def test_a_stopped_run_leaves_the_other_episodes_undone(pool):
    slow, sizes = program(4)

    def stop(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(pool, slow, np.arange(900), stop)
    run(pool, program(4)[0], [1, 2])
    assert sum(sizes) < 900


def test_a_dead_worker_is_an_error():
    pool = EpisodePool(Drift, 2)
    assert "worker process died" in refusal(Code.PROBE_FAILED, run, pool, program(4)[0], [1, FATAL, 2, 3])


def test_robosuite_episodes_in_turns_equal_those_run_alone():
    task, pool, seeds = load_task({"base": "pick", "horizon": 7}), EpisodePool(HostedWorld, 1), [0, 32, 1, 64]
    (slow, sizes), plain = program(2, task=task), program(task=task)[0]
    assert run(pool, slow, seeds) == run(pool, plain, seeds)
    assert set(sizes) == {2}
    pool.close()
