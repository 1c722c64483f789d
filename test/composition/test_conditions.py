"""A broken condition in a probe and on the robot, on the same observations."""

import numpy as np
import pytest

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import build_composition
from skill_marshal_core.robot.episode import Ending, Episode
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.rollout import rollout
from support import shipped_program

SEED = np.array([3])


def run(rule, invariant):
    """How the robot ends, which the probe must agree with, and the observations on the way."""
    shipped, frames = shipped_program(), []
    data = shipped.composition.model_dump()
    data["task"]["success"] = rule
    data["phases"] = [{**phase, "invariants": invariant} for phase in data["phases"]]
    program = Program(build_composition(data, "test"), shipped.ecms)
    world, robot = NativeWorld(program.task), Episode(program)
    probed = rollout(world, program, SEED)
    frame = world.reset(SEED)
    while True:
        features = {name: values[0].copy() for name, values in program.task.layout.split(frame.features).items()}
        frames.append(features)
        answer = robot.answer(features, bool(frame.success[0]))
        if isinstance(answer, Ending):
            assert (probed.success[0], probed.steps[0]) == (answer.outcome == "success", robot.steps)
            return answer, frames
        frame = world.step(answer[None], np.ones(1, bool))


@pytest.mark.parametrize("rule", ["final", "any"])
def test_an_invariant_that_breaks_at_the_very_step_of_success_makes_it_a_failure(rule):
    ending, frames = run(rule, "d < 99")
    assert ending.outcome == "success"
    not_at_the_end = f"abs(t - {frames[-1]['t'].item()!r}) > 0"
    ending, guarded = run(rule, not_at_the_end)
    assert (ending.outcome, len(guarded)) == ("failure", len(frames))
    assert ending.cause.startswith(f"the invariant '{not_at_the_end}' of phase")
