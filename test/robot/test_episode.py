import numpy as np
import pytest

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import Composition
from skill_marshal_core.robot.episode import Ending, Episode
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.rollout import Frame, rollout
from skill_marshal_core.tasks.noise import EpisodeNoise
from skill_marshal_core.tasks.spec import load_task
from support import linear_ecm, overflowing, shipped_program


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


class Scripted:
    """A world of fixed features, whose goal holds after the listed numbers of steps."""

    poll = 1

    def __init__(self, task, goal_at):
        self.task, self.goal_at = task, goal_at

    def frame(self, step):
        features = np.full((1, self.task.layout.width), 0.3)
        features[:, self.task.layout.slices["d"]] = step
        return Frame(features, np.zeros(1), np.array([step in self.goal_at]), np.zeros(1))

    def reset(self, seeds):
        self.steps = 0
        return self.frame(0)

    def step(self, actions, active):
        self.steps += 1
        return self.frame(self.steps)


@pytest.mark.parametrize(
    ("rule", "phase", "goal_at", "outcome", "steps", "unsensed"),
    [
        ("any", {}, {0}, "failure", 4, "unknown"),
        ("any", {}, {2}, "success", 2, "unknown"),
        ("any", {}, {4}, "success", 4, "unknown"),
        ("final", {}, {2}, "failure", 4, "unknown"),
        ("final", {}, {4}, "success", 4, "unknown"),
        ("final", {"until": "d > 1"}, {2}, "success", 2, "unknown"),
        ("any", {"until": "d > 9", "max_steps": 2, "on_timeout": "fail"}, {2}, "success", 2, "failure"),
        ("final", {"until": "d > 9", "max_steps": 2, "on_timeout": "fail"}, {2}, "failure", 2, "failure"),
        ("any", {"invariants": "d < 2"}, {2}, "failure", 2, "failure"),
        ("final", {"invariants": "d < 4"}, {4}, "failure", 4, "failure"),
        ("final", {"preconditions": "d > 1"}, {0}, "failure", 0, "failure"),
    ],
)
def test_probe_and_robot_agree_on_each_way_to_end(rule, phase, goal_at, outcome, steps, unsensed):
    """`unsensed` is the outcome on a robot that cannot tell whether the goal holds."""
    task = load_task("peg_in_hole").changed(success=rule, horizon=4)
    composition = Composition(name="one", task=task, phases=[{"name": "only", "skill": "still", **phase}])
    program = Program(composition, {"still": linear_ecm(np.zeros((12, 1)), np.zeros(12), ["d"])})
    world = Scripted(task, goal_at)

    def on_robot(senses):
        episode, answer = Episode(program), None
        while not isinstance(answer, Ending):
            frame = world.frame(episode.steps)
            answer = episode.answer({"d": np.array([episode.steps])}, bool(frame.success[0]) if senses else None)
        return answer.outcome, episode.steps

    probed = rollout(world, program, np.arange(1))
    assert (probed.success[0], probed.steps[0]) == (outcome == "success", steps)
    assert on_robot(senses=True) == (outcome, steps)
    assert on_robot(senses=False)[0] == unsensed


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
