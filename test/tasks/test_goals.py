"""The task key `goal`, and the goals that `init` writes."""

import mujoco
import numpy as np
import pytest

from skill_marshal_core.errors import Code
from skill_marshal_core.sim.stock.environment import build_environment
from skill_marshal_core.sim.stock.posing import observe_in
from skill_marshal_core.tasks.goals import known_goal
from skill_marshal_core.tasks.predicates import compile_predicate
from skill_marshal_core.tasks.spec import Task, load_task
from support import refusal


def test_a_goal_is_stored_only_when_given():
    plain = load_task("pick")
    task = load_task({"base": "pick", "goal": "cube_pos[2] > 0.84"})
    assert b"goal" not in plain.to_bytes()
    assert Task.model_validate_json(task.to_bytes()) == task and task.changed(goal="").id == plain.id != task.id


@pytest.mark.parametrize(
    ("goal", "cause"),
    [("cube_poss[2] > 1", "did you mean 'cube_pos'"), ("cube_pos > 1", "has 3 values"), (True, "valid string")],
)
def test_a_goal_that_cannot_be_read_is_refused(goal, cause):
    message = refusal(Code.BAD_CONFIG, load_task, {"base": "pick", "goal": goal})
    assert "goal: " in message and cause in message


def test_there_is_no_goal_where_no_predicate_can_say_it():
    assert known_goal(load_task("stack")) == known_goal(load_task("pick").changed(features={"cube_quat": 4})) == ""


@pytest.mark.parametrize(
    ("environment", "robots", "targets"),
    [
        ("Lift", ["Panda"], {"cube": (0, 0, 0.84)}),
        ("TwoArmLift", ["Panda", "Panda"], {"pot": (0, 0, 0.97)}),
        ("PickPlaceMilk", ["Panda"], {"Milk": (0, 0.16, 0.85)}),
        ("PickPlaceCan", ["Baxter"], {"Can": (0.2, 0.4, 0.85)}),
        ("NutAssembly", ["Panda"], {"SquareNut": (0.23, 0.1, 0.85), "RoundNut": (0.23, -0.1, 0.85)}),
    ],
)
def test_known_goals_are_robosuites_success_around_their_boundaries(environment, robots, targets):
    outline = load_task("pick").changed(environment=environment, robots=robots)
    env, rng, flags = build_environment(outline), np.random.default_rng(0), []
    task = outline.changed(features={name: np.size(value) for name, value in env.reset().items()})
    goal, data = compile_predicate(known_goal(task), task.layout), env.sim.data._data
    env.sim.model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    for spread in np.tile([0.02, 0.08], 150):
        for name, target in targets.items():
            data.joint(f"{name}_joint0").qpos[:] = [*rng.normal(target, spread), 1, 0, 0, 0]
        seen = observe_in(env, data.qpos.copy(), data.qvel, data.qacc, 0)
        flags.append(bool(env._check_success()))
        assert goal(np.concatenate([np.ravel(seen[name]) for name in task.features])[None])[0] == flags[-1]
    assert 10 < sum(flags) < 290
