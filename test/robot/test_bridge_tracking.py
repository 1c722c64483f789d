"""How the bridge judges an arm that is stopped, soft, late or in contact, and sources that are slow or restamped."""

from collections import deque

import numpy as np
import pytest

from bridge_rig import FINGERS, LIMITS, PERIOD, PICK, Rig
from skill_marshal_core.bridge.profile import Profile
from skill_marshal_core.bridge.sensors import Link
from skill_marshal_core.errors import Code
from skill_marshal_core.schema import validate
from support import refusal

WIDE = {**LIMITS, "low": [-9, -9, -9], "high": [9, 9, 9], "speed": 2}
ARM = {**PICK["arms"][0], "limits": WIDE}
DOWN, UP, ASIDE, TURN = np.eye(7)[[2, 2, 1, 5]] * [[-1], [1], [1], [1]]


def drive(actions, share, delay=0, noise=0.0, floor=-9.0, stops_at=None, every=1, slack=0.0):
    """Runs an episode on an arm that covers `share` of each step, `delay` steps late, and is seen `every` few steps.

    Friction swallows an action below `slack`.
    """
    rig, random = Rig(WIDE).begin(), np.random.default_rng(0)
    position, late = np.array(rig.hand[:3]), deque([np.zeros(3)] * delay)
    for step, action in enumerate(actions):
        late.append(action[:3] * 0.05 * 0.25 * (np.linalg.norm(action) > slack))
        position += late.popleft() * (share if stops_at is None or step < stops_at else 0)
        position[2] = max(position[2], floor)
        if step % every == 0:
            rig.hand[:3] = position + random.normal(0, noise, 3)
        rig.act(action)
        if rig.bridge.fault:
            break
    return rig


@pytest.mark.parametrize(
    ("action", "noise", "steps"),
    [(DOWN, 0, 11), (TURN, 0, 11), (0.1 * DOWN, 0, 15), (DOWN, 1e-5, 11), (DOWN, 1e-4, 16), (DOWN, 5e-4, 35)],
)
def test_an_arm_that_never_moves_is_a_fault(action, noise, steps):
    rig = drive([action] * 60, share=0, noise=noise)
    assert "'robot0_eef' has not moved" in rig.bridge.fault and rig.step <= steps


def test_an_arm_that_stops_and_does_not_come_back_is_a_fault():
    assert "has not moved" in drive([DOWN] * 15 + [UP] * 15, share=1, stops_at=5).bridge.fault


@pytest.mark.parametrize(
    ("actions", "arm"),
    [
        pytest.param([DOWN] * 60, {"share": 0.2}, id="soft"),
        pytest.param([0.01 * DOWN] * 100, {"share": 0.2}, id="soft and slow"),
        pytest.param([0.01 * DOWN] * 30 + [DOWN] * 30, {"share": 0.02, "delay": 6}, id="very soft and late"),
        pytest.param([DOWN, UP] * 50, {"share": 0.05}, id="dithering"),
        pytest.param([DOWN] * 60, {"share": 1, "floor": 0.188}, id="contact"),
        pytest.param([DOWN] * 30 + [UP] * 30, {"share": 0.2, "floor": 0.18, "delay": 4}, id="contact and back"),
        pytest.param([DOWN + ASIDE] * 30 + [DOWN - ASIDE] * 30, {"share": 1, "stops_at": 3}, id="friction"),
        pytest.param([DOWN] * 9 + ([0.1 * UP] * 20 + [0.1 * DOWN] * 20) * 2, {"share": 1, "slack": 0.12}, id="slack"),
        pytest.param([DOWN] * 100, {"share": 0.2, "noise": 1e-3}, id="soft and noisy"),
        pytest.param([DOWN] * 200, {"share": 0.2, "noise": 5e-4, "floor": 0.17}, id="noisy contact"),
        pytest.param([DOWN] * 60, {"share": 0.2, "noise": 1e-4, "floor": 0.188}, id="contact at once"),
        pytest.param([0 * DOWN] * 60, {"share": 0}, id="no commands"),
        pytest.param([DOWN] + [0 * DOWN] * 60, {"share": 0}, id="one command"),
    ],
)
def test_an_arm_that_works_is_no_fault(actions, arm):
    assert drive(actions, **arm).bridge.state == "running"


def test_a_message_that_cannot_be_read_does_not_keep_back_the_hold():
    rig = Rig().begin()
    rig.sensors.refresh = b"\xe9".decode
    with pytest.raises(UnicodeDecodeError):
        rig.bridge.trip("the bridge is shutting down")
    assert rig.said[-1][0] == "hold"


@pytest.mark.parametrize(
    "trouble", [{}, {"floor": 0.15}, {"every": 2}, {"noise": 1e-4}, {"floor": 0.15, "noise": 1e-4}]
)
def test_the_covered_share_is_that_of_free_motion(trouble):
    shown = drive([DOWN] * 41, share=0.2, **trouble).bridge.coverage()
    assert shown["arm0_covered_share"] == [pytest.approx(0.2, rel=0.1), None]
    assert shown["arm0_suggested_scale"] == [pytest.approx(1.2, rel=0.1), None]


@pytest.mark.parametrize(
    ("finger", "action", "is_fault"), [(0.02, -1, True), (0.04, 1, True), (0.02, 1, False), (0.04, -1, False)]
)
def test_a_gripper_that_never_moves_is_a_fault_unless_it_may_hold_something(finger, action, is_fault):
    rig = Rig(arms=[{**ARM, "gripper": {**ARM["gripper"], "joint": FINGERS[0]}}])
    rig.fingers = [finger] * 2
    rig.sense()
    rig.begin()
    for _ in range(30):
        rig.act([0] * 6 + [action])
    assert ("'panda_finger_joint1' has not moved" in rig.bridge.fault) == is_fault


def test_tf_may_be_slower_than_a_topic_unless_max_age_is_given():
    for rig, age, cause in ((Rig(), 0.14, None), (Rig(), 0.16, "0.15 s"), (Rig(max_age=0.075), 0.08, "0.075 s")):
        rig.sensors.tf["panda_hand"] = rig.sensors.tf["panda_hand"]._replace(time=-age)
        if cause:
            assert f"'panda_hand' is stale: it is older than {cause}" in refusal(Code.WRONG_STATE, rig.bridge.arm)
        else:
            rig.bridge.arm()
    rig = Rig(poses={**PICK["poses"], "cube": {"topic": "cube/pose", "frame": "panda_hand"}})
    rig.sensors.tf["panda_hand"] = Link("panda_link0", rig.hand, -0.14)
    rig.sensors.topics["cube/pose"] = Link("panda_hand", rig.cube, -0.08)
    assert "cube/pose is stale: it is older than 0.075 s" in refusal(Code.WRONG_STATE, rig.sensors.read, 0)


@pytest.mark.parametrize(
    ("positions", "velocities", "frozen"),
    [
        (lambda t: [1, 0.02, 0.02], [0.3, 0, 0], "elbow"),
        (lambda t: [t, 0.02, 0.02], [1, 0.05, 0.05], FINGERS[0]),
        (lambda t: [1, 0.02, 0.02], [0, 0, 0], None),
        (lambda t: [round(t, 1), 0.02, 0.02], [1, 0, 0], None),
        (lambda t: [1, 0.02 + t / 100, 0.02], [0.3, 0.01, 0], None),
    ],
)
def test_joints_that_have_a_velocity_and_stay_put_are_stale_under_any_stamp(positions, velocities, frozen):
    rig = Rig(max_age=0.075)
    for rig.now in np.arange(0, 0.4, 1 / 30):
        fields = {"position": positions(rig.now), "velocity": velocities}
        rig.sensors.put_joints("joint_states", ["elbow", *FINGERS], fields, rig.now)
    rig.sensors.tf["panda_hand"] = Link("panda_link0", rig.hand, rig.now)
    rig.sensors.topics["cube/pose"] = Link("panda_link0", rig.cube, rig.now)
    if frozen:
        assert f"though its stamps are new: '{frozen}'" in refusal(Code.WRONG_STATE, rig.sensors.read, rig.now)
    else:
        rig.sensors.read(rig.now)


def test_a_velocity_can_be_derived_from_positions_on_the_robots_clock():
    rig = Rig(joints={**PICK["joints"], "rate": {"names": ["a"], "field": "derived_velocity"}})
    for stamp in 100 + np.arange(0, 4 * PERIOD, 0.02):
        rig.sensors.put_joints("joint_states", ["a"], {"position": [-0.05 * stamp], "velocity": [0.0]}, 0, stamp)
    assert rig.sensors.read(0)["rate"] == pytest.approx([-0.05])


@pytest.mark.parametrize(
    ("arm", "cause"),
    [
        ({"unitless": [0.4, 0.8]}, "unitless is for an arm whose type is twist"),
        ({"type": "twist", "unitless": True}, "unitless"),
        ({"gripper": {**ARM["gripper"], "joint": "panda_finger_joint"}}, "did you mean 'panda_finger_joint"),
    ],
)
def test_a_bad_key_of_an_arm_is_refused(arm, cause):
    assert cause in refusal(Code.BAD_CONFIG, validate, Profile, {**PICK, "arms": [ARM | arm]}, "robot.yaml")
