"""A task's action delay, against a driver that holds its actions back itself."""

import numpy as np
import pytest

from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.tasks.spec import load_task
from support import Flailing

PICK = load_task("pick").changed(horizon=6, noise={"action_drop": 0.3})
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (7, 1, 7))


def playback(task, actions):
    left = iter(actions)
    return Flailing(task, lambda *_: next(left))


@pytest.mark.parametrize("name", ["native", "stock"])
def test_actions_arrive_late_and_zeros_before_them(name):
    held_back = np.concatenate([np.zeros((2, 1, 7)), ACTIONS])
    drivers = playback(PICK.changed(action_delay=2), ACTIONS), playback(PICK, held_back), playback(PICK, ACTIONS)
    with Engines(1) as engines:
        engine = engines.choose(name, drivers[0].task, 1).engine
        delayed, expected, prompt = (engine.run(driver, [5]).to_json() for driver in drivers)
    assert engine.name == name
    assert delayed == expected != prompt
