"""Tasks of a user's own on Warp's CPU device."""

import numpy as np
import pytest

from sim.door import DOOR, Opener, with_all_features
from skill_marshal_core.bench.agreement import close_share
from skill_marshal_core.bench.one_step import step_errors
from skill_marshal_core.errors import Code
from skill_marshal_core.sim.native.engine import NativeEngine
from skill_marshal_core.sim.warp.compilation import Compiler, receipt
from skill_marshal_core.sim.warp.compile import compile_tasks
from skill_marshal_core.sim.warp.engine import WarpEngine
from support import Flailing, refusal


def compiled(task):
    if not receipt(task, "cpu").exists():
        compile_tasks([task], "cpu", 2)
    return WarpEngine(Compiler("cpu", 2))


def test_doors_in_different_places_open_as_on_native():
    driver, seeds, engine = Opener(idle=[2]), [1, 2, 3], compiled(DOOR)
    with NativeEngine(1) as native:
        expected = native.run(driver, seeds)
    found = engine.run(driver, seeds)
    assert found.success.tolist() == expected.success.tolist() == [True, False, True]
    assert abs(found.steps - expected.steps).max() <= 2
    assert engine.spot_checks.checked == 2


def test_a_wrong_goal_names_the_seed():
    driver = Opener(DOOR.changed(goal="robot0_eef_pos[2] > 0"))
    assert "seed 5 " in refusal(Code.PROBE_FAILED, compiled(DOOR).run, driver, [5, 6])


@pytest.mark.parametrize(
    "changes",
    [
        {"robots": ["UR5e"]},
        {
            "robots": ["IIWA"],
            "options": {"gripper_types": "PandaGripper"},
            "controller": {"type": "OSC_POSITION", "options": {"uncouple_pos_ori": False}},
        },
        {"environment": "TwoArmLift", "robots": ["Panda", "Panda"], "goal": "pot_pos[2] > 0.97"},
    ],
    ids=lambda changes: changes["robots"][0],
)
def test_other_arms_follow_stock(changes):
    task = with_all_features(horizon=8, **changes)
    compiled(task)
    errors = step_errors(Flailing(task), [7], "warp")
    assert errors.start < 1e-3
    assert close_share(errors, "warp") >= 0.75
    assert np.median(errors.joints) < 1e-4
