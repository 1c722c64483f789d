"""Episodes in Gymnasium, against a plain loop and against the robot's."""

import gymnasium
import numpy as np
import pytest

from gym_tasks import moving, reach
from skill_marshal_core.errors import Code
from skill_marshal_core.robot.episode import Ending, Episode
from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.sim.gym.world import GymnasiumWorld
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.sim.simulators import task_software
from support import refusal

SEEDS = np.array([*range(40, 52), 2**32 + 7, 2**62 + 9])
ONE = np.ones(1, bool)


def run(program, seeds=SEEDS, workers=1):
    with Engines(workers) as engines:
        return engines.choose("auto", program, len(seeds)).engine.run(program, seeds)


def plain(task, gain, seed):
    """Success and the number of steps, with nothing of ours."""
    env = gymnasium.make(task.environment, **task.options)
    seen, _ = env.reset(seed=int(seed) % 2**32)
    for step in range(1, task.horizon + 1):
        seen, _, terminated, truncated, info = env.step(np.float32(gain * seen["gap"]).clip(-5, 5))
        success = bool(info.get("is_success", info.get("success")))
        if terminated or truncated or (success and task.success == "any"):
            return success, step
    return success, task.horizon


@pytest.mark.parametrize("rule", ["any", "final"])
@pytest.mark.parametrize("options", [{"ends": 6}, {"max_episode_steps": 6, "key": "success"}])
def test_terminated_and_truncated_end_an_episode_in_a_probe_and_on_the_robot(rule, options):
    task = reach({"success": rule}, **options)
    program, world = moving(task, 0.625), GymnasiumWorld(task)
    episodes, expected = run(program), [plain(task, 0.625, seed) for seed in SEEDS]
    assert list(zip(episodes.success, episodes.steps, strict=True)) == expected
    assert 0 < episodes.successes < len(SEEDS) and episodes.steps.max() == 6

    for seed, (success, steps) in zip(SEEDS, expected, strict=True):
        episode, frame = Episode(program), world.reset(np.array([seed]))
        while True:
            features = {name: rows[0] for name, rows in task.layout.split(frame.features).items()}
            answer = episode.answer(features, bool(frame.success[0]), ended=bool(world.ended[0]))
            if isinstance(answer, Ending):
                break
            frame = world.step(answer[None], ONE)
        assert (answer.outcome, episode.steps) == ("success" if success else "failure", steps)


def test_actions_are_clipped_to_the_space_and_to_nothing_narrower():
    for limit, expected in ((5, [5, -3]), (None, [70, -3])):
        world = GymnasiumWorld(reach(limit=limit))
        world.reset(SEEDS[:1])
        assert world.step(np.array([[70.0, -3.0]]), ONE).features[0, 2:].tolist() == expected


def test_a_goal_takes_the_place_of_info():
    program = moving(reach({"goal": "norm(gap) < 100"}), gain=0)
    assert run(program).steps.tolist() == [1] * len(SEEDS)


def test_images_keep_their_names_and_have_their_channels_last():
    world = GymnasiumWorld(reach(shape="nested"))
    gaps, rows = world.reset(SEEDS[:3]).features[:, 0].astype(int), np.array([2, 0])
    for name in ("eyes_top", "eyes_side"):
        assert np.array_equal(world.images(name, rows), [np.arange(72).reshape(4, 6, 3) + gaps[row] for row in rows])


def test_an_episode_is_the_same_alone_in_a_batch_and_in_a_runtime():
    keys = {"reseed": True, "noise": {"observation_sigma": 0.5}, "success": "final"}
    here, there = (moving(reach({**keys, "runtime": name}, luck="steps")) for name in ("", "other"))
    together, world = run(here), GymnasiumWorld(here.task)
    assert run(there).to_json() == together.to_json() and 0 < together.successes < len(SEEDS)
    assert [rollout(world, here, seed[None]).success[0] for seed in SEEDS] == together.success.tolist()
    assert task_software(here.task)["gymnasium"] == gymnasium.__version__
    assert task_software(there.task).keys() >= {"gymnasium in other", "module own_gymnasium in other"}


@pytest.mark.parametrize(("fault", "cause"), [("raises", "RuntimeError: the solver diverged"), ("nan", "in 'gap'")])
def test_a_fault_of_the_environment_is_an_error_and_no_failure(fault, cause):
    program = moving(reach(fault=fault))
    message = refusal(Code.PROBE_FAILED, run, program, np.arange(10, 16))
    assert "seed 13 cannot be scored" in message and cause in message
    assert run(program).successes == len(SEEDS)


def test_two_workers_give_the_episodes_of_one():
    program = moving(reach(ends=6), 0.625)
    assert run(program, workers=2).to_json() == run(program).to_json()
