import numpy as np
import pytest

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.robot.episode import Ending, Episode
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.tasks.noise import EpisodeNoise
from support import overflowing, shipped_program


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"success": "any"},
        {"horizon": 48},
        {"action_delay": 1},
        {"noise": {"observation_sigma": 0.005, "action_drop": 0.1}},
    ],
)
def test_a_robots_episode_ends_where_and_as_the_probes_does(changes):
    program = shipped_program()
    task = program.task.changed(**changes)
    program, world = Program(program.composition.model_copy(update={"task": task}), program.ecms), NativeWorld(task)
    probed = rollout(world, program, np.arange(8))
    assert len(set(zip(probed.success, probed.steps, strict=True))) > 1
    for seed in np.arange(8)[:, None]:
        episode, frame = Episode(program), world.reset(seed)
        noise = EpisodeNoise(task, seed, frame.features)
        for step in range(task.horizon + 1):
            seen = task.layout.split(noise.observe(frame.features, step))
            answer = episode.answer({name: values[0] for name, values in seen.items()}, bool(frame.success[0]))
            if isinstance(answer, Ending):
                break
            frame = world.step(noise.deliver(answer[None], step), np.ones(1, bool))
        assert (answer.outcome == "success", episode.steps) == (probed.success[seed[0]], probed.steps[seed[0]])


def test_a_broken_invariant_is_a_failure_with_its_cause_even_at_the_goal():
    program = shipped_program()
    first, *rest = program.composition.phases
    changes = {
        "task": program.task.changed(success="any"),
        "phases": (first.model_copy(update={"invariants": ("d < 1",)}), *rest),
    }
    episode = Episode(Program(program.composition.model_copy(update=changes), program.ecms))
    features = {name: np.full(size, 0.3) for name, size in program.task.features.items()}
    assert not isinstance(episode.answer(features, False), Ending)
    ending = episode.answer({**features, "d": np.array([2.0])}, True)
    assert ending == ("failure", "the invariant 'd < 1' of phase 'reach' does not hold")


def test_a_nan_action_never_reaches_the_robot():
    program = shipped_program(overflowing())
    features = {name: np.ones(size) for name, size in program.task.features.items()}
    assert Episode(program).answer(features, None) == ("aborted", "the policy of 'peg_in_hole/reach' gave NaN")
