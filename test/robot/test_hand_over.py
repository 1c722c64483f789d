"""The bridge while a call has the robot, and between two goals for one skill each."""

import numpy as np
import pytest

from bridge_rig import PERIOD, Rig
from skill_marshal_core.tasks.spec import load_task


def hand_over(rig, hand=None):
    rig.said.clear()
    rig.bridge.hand_over(7, rig.step)
    rig.now, rig.step, rig.hand = rig.now + PERIOD, rig.step + 1, hand or rig.hand
    rig.sense()
    rig.bridge.tick()
    return [word for word, *_ in rig.said]


def test_it_holds_once_and_is_then_silent_and_goes_on_from_where_the_call_left_the_hand():
    rig, far = Rig().begin(), [0.6, 0.2, 0.3, 1, 0, 0, 0]
    rig.act([1, 0, 0, 0, 0, 0, 1])
    assert hand_over(rig) == ["hold", "observe"] and rig.bridge.handed_over
    rig.obstacle = "another controller is active"
    assert hand_over(rig, [5, 0, 0, 1, 0, 0, 0]) == hand_over(rig, far) == ["observe"]
    rig.obstacle = ""
    said = rig.act()
    assert said["move"][1].target.position == pytest.approx(far[:3]) and "grip" not in said
    assert (rig.bridge.state, rig.bridge.handed_over) == ("running", False)


def test_a_hand_that_a_call_leaves_outside_its_box_is_a_fault():
    rig = Rig().begin()
    hand_over(rig, [5, 0, 0, 1, 0, 0, 0])
    assert "move" not in rig.act() and "outside its workspace" in rig.bridge.fault


@pytest.mark.parametrize("cause", ["disarmed", "missed its deadline"])
def test_a_hold_during_a_call_is_at_the_hands_present_pose(cause):
    rig, moved = Rig().begin(), [0.6, 0.2, 0.3, 1, 0, 0, 0]
    hand_over(rig)
    rig.hand, rig.now = moved, rig.now + PERIOD
    rig.sense()
    rig.said.clear()
    rig.bridge.disarm() if cause == "disarmed" else rig.bridge.watch()
    said = {word: rest for word, *rest in rig.said}
    assert said["hold"][1].target.position == pytest.approx(moved[:3]) and cause in said["report"][2]


@pytest.mark.parametrize("resume", [False, True])
def test_a_resumed_episode_keeps_the_grip(resume):
    rig = Rig().begin()
    for _ in range(6):
        rig.fingers = [max(each - 0.004, 0) for each in rig.fingers]
        rig.act([0] * 6 + [1])
    rig.bridge.end(7, "the episode has ended", False)
    rig.bridge.start(7, load_task("pick"), resume)
    rig.step = 0
    assert ("grip" in rig.act(np.zeros(7))) != resume
