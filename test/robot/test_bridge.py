"""The bridge's rules, on a clock that the test moves. scipy is the oracle for geometry."""

import math

import numpy as np
import pytest
import yaml
from scipy.spatial.transform import RigidTransform, Rotation

from bridge_rig import LIMITS, PERIOD, PICK, Rig
from skill_marshal_core.bridge.bridge import Bridge
from skill_marshal_core.bridge.profile import load_profile
from skill_marshal_core.bridge.sensors import STATIC, Link, Sensors
from skill_marshal_core.errors import Code
from skill_marshal_core.schema import shipped_names
from skill_marshal_core.tasks.spec import load_task
from support import refusal


def test_it_arms_only_on_request_with_limits_and_with_features_as_in_simulation():
    rig, task = Rig(), load_task("pick")
    assert "shadow mode" in refusal(Code.WRONG_STATE, rig.bridge.start, 1, task)
    assert "has no limits" in refusal(Code.WRONG_STATE, Rig(limits=None).bridge.arm)
    assert "outside its workspace" in refusal(Code.WRONG_STATE, Rig({**LIMITS, "high": [0.4, 1, 1]}).bridge.arm)
    misplaced = Rig(frames={"panda_link0": {}})
    assert "robot0_eef_pos[0] is 0.460, and -0." in refusal(Code.WRONG_STATE, misplaced.bridge.arm)
    rig.obstacle = "no controller"
    assert refusal(Code.WRONG_STATE, rig.bridge.arm) == "no controller"
    rig.obstacle = ""
    rig.bridge.arm()
    assert "rate is 10, and the profile's is 20" in refusal(
        Code.CONTRACT_MISMATCH, rig.bridge.start, 1, task.changed(rate=10)
    )
    for key, value in {"input_type": "absolute", "input_max": 2, "impedance_mode": "variable_kp"}.items():
        other = task.changed(controller={"options": {key: value}})
        assert f"has {key} {value}" in refusal(Code.CONTRACT_MISMATCH, rig.bridge.start, 1, other)
    assert rig.bridge.state == "ready" and not rig.said


def test_targets_stay_within_the_box_and_the_speeds():
    rig, random = Rig().begin(), np.random.default_rng(0)
    tip = RigidTransform.from_translation([0, 0, 0.0965])
    for actions in random.normal([2, 0, -2, 0, 0, 0, 0], 2, (200, 7)):
        before = RigidTransform.from_components(rig.hand[:3], Rotation.from_quat(rig.hand[3:]))
        rig.said.clear()
        rig.bridge.command(7, rig.step, actions)
        motion = rig.said[-1][2]
        after = RigidTransform.from_components(motion.target.position, Rotation.from_quat(motion.target.orientation))
        reached = (after * tip).translation
        assert np.allclose(reached, np.clip(reached, LIMITS["low"], LIMITS["high"]))
        assert np.linalg.norm(reached - (before * tip).translation) <= 0.2 * PERIOD + 1e-9
        assert np.allclose(motion.angular * PERIOD, (after.rotation * before.rotation.inv()).as_rotvec())
        assert np.allclose(motion.linear * PERIOD, after.translation - before.translation)
        assert np.linalg.norm(motion.angular) <= 1 + 1e-9
        rig.hand = np.concatenate(motion.target)
        assert "move" not in rig.act(actions), "a step takes one command"
    assert reached[0] > 0.73 and rig.bridge.state == "running" and rig.bridge.limited > 100


def test_actions_in_the_world_frame_are_turned_into_the_bases():
    task = load_task("pick").changed(controller={"frame": "world"})
    turned = {"panda_link0": {"orientation": [0, 0, math.sqrt(0.5), math.sqrt(0.5)]}}
    motion = Rig(frames=turned, ranges=None).begin(task).act([0.4, 0, 0, 0, 0, 0, 0])["move"][1]
    assert np.allclose(motion.linear * PERIOD, [0, -0.4 * 0.05 * 0.25, 0])


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("cube", [math.nan] * 7, "the pose on cube/pose holds NaN"),
        ("cube", [0.0] * 7, "quaternion of length 0"),
        ("fingers", [0.0, math.inf], "position of the joint 'panda_finger_joint2' on joint_states is NaN"),
        ("hand", [math.nan] * 7, "the transform of 'panda_hand' holds NaN"),
        ("hand", [0.6, 0, 0.19, 1, 0, 0, 0], "moved 0.140 m and 0.00 rad in one step"),
        ("obstacle", "no controller", "no controller"),
    ],
)
def test_a_fault_keeps_pose_and_grip_until_it_is_cleared(name, value, cause):
    rig = Rig().begin()
    assert rig.act([0] * 6 + [1])["grip"] == [0, pytest.approx(0.016)]
    good, hand = getattr(rig, name), rig.hand
    setattr(rig, name, value)
    said = rig.act()
    assert list(said) == ["move", "hold", "report"] and cause in said["report"][2]
    assert np.allclose(np.concatenate(said["hold"][1].target), hand) and not said["hold"][1].linear.any()
    setattr(rig, name, good)
    assert not rig.act([1] * 7)
    for request in (rig.bridge.arm, lambda: rig.bridge.start(8, load_task("pick"))):
        assert cause in refusal(Code.WRONG_STATE, request)
    rig.bridge.clear()
    assert rig.bridge.state == "ready" and not rig.said


@pytest.mark.parametrize("actions", [[0.0] * 6, [math.nan] * 7])
def test_a_bad_command_moves_nothing(actions):
    assert list(Rig().begin().act(actions)) == ["hold", "report"]


@pytest.mark.parametrize("lost", ["cube", "scheduler", "clock"])
@pytest.mark.parametrize("offset", [0, 1, 2, 3])
def test_whenever_something_falls_silent_the_hold_comes_within_two_control_periods(lost, offset):
    rig = Rig().begin()
    rig.act()
    rig.bridge.command(7, 1, [0] * 7)
    assert rig.bridge.watch_period == pytest.approx(PERIOD / 4)
    for quarter in range(1, 8 + offset):
        rig.now += rig.bridge.watch_period
        gone = lost if quarter > offset else ""
        rig.sense(cube=gone != "cube")
        if quarter % 4 == 0 and gone != "clock":
            rig.bridge.tick()
            if gone != "scheduler":
                rig.bridge.command(7, 1 + quarter // 4, [0] * 7)
        rig.bridge.watch()
    causes = {"cube": "cube/pose is stale", "scheduler": "missed its deadline", "clock": "clock has stalled"}
    assert causes[lost] in rig.bridge.fault and rig.said[-2][0] == "hold"


def test_a_late_command_is_not_obeyed():
    rig = Rig().begin()
    rig.act()
    rig.now += 0.6 * PERIOD
    assert list(rig.act([1] * 7)) == ["hold", "report"]


def test_an_arm_that_was_moved_before_the_first_command_gets_none():
    rig = Rig().begin()
    rig.now, rig.hand[0] = 1.0, 0.6
    rig.sense()
    assert "move" not in rig.act() and "moved 0.140 m" in rig.bridge.fault


def test_only_a_fault_needs_clearing_and_a_disarm_holds():
    rig = Rig().begin()
    rig.bridge.end(6, "another episode's", fault=True)
    rig.bridge.end(7, "cancelled", fault=False)
    assert (rig.bridge.state, rig.bridge.last_hold, rig.said[-1][0]) == ("ready", "cancelled", "hold")
    rig.begin().bridge.disarm()
    assert rig.bridge.state == "shadow" and rig.said[-2][0] == "hold"
    rig.begin().bridge.end(7, "NaN", fault=True)
    assert rig.bridge.state == "fault"


def test_a_pose_is_followed_through_tf_and_keeps_its_sign():
    source = {"topic": "cube/pose", "frame": "camera", "scale": 0.001, "near": [1, 0, 0, 0]}
    rig, random = Rig(poses={**PICK["poses"], "cube": source}), np.random.default_rng(1)
    base, camera, cube = (
        RigidTransform.from_components(random.normal(size=3), Rotation.random(rng=random)) for _ in range(3)
    )
    assert "in the frame 'panda_link0', not 'camera'" in refusal(Code.WRONG_STATE, rig.sensors.read, 0)
    rig.sensors.topics["cube/pose"] = Link("camera", [*cube.translation * 1000, *cube.rotation.as_quat()], 0)
    assert "does not connect the frame 'camera'" in refusal(Code.WRONG_STATE, rig.sensors.read, 0)
    for frame, pose in (("panda_link0", base), ("camera", camera)):
        rig.sensors.tf[frame] = Link("room", [*pose.translation, *pose.rotation.as_quat()], STATIC)
    wanted, seen = base.inv() * camera * cube, rig.sensors.read(0)
    assert np.allclose(seen["cube_pos"], wanted.translation + np.array([-0.56, 0, 0.912]))
    assert Rotation.from_quat(seen["cube_quat"]).approx_equal(wanted.rotation) and seen["cube_quat"][0] > 0
    for angle in np.linspace(0, 2 * math.pi, 9):
        turned = Rotation.from_rotvec([0, 0, angle]) * cube.rotation
        rig.sensors.topics["cube/pose"] = Link("camera", [0, 0, 0, *turned.as_quat(canonical=True)], 0)
        last = rig.sensors.read(0, follow=True)["cube_quat"]
    assert np.allclose(last, -seen["cube_quat"])
    rig.sensors.tf["room"] = Link("camera", [0, 0, 0, 0, 0, 0, 1], 0)
    assert "tf has a loop" in refusal(Code.WRONG_STATE, rig.sensors.read, 0)


def test_joints_go_by_name_over_several_messages_and_feed_formulas():
    joints = {**PICK["joints"], "arm": {"names": ["a", "b"], "scale": [1, -2], "offset": 0.5}}
    rig = Rig(joints=joints, features={**PICK["features"], "mixed": "[cos(arm), sin(arm[1]), 1 / arm[0]]"})
    rig.sensors.put_joints("joint_states", ["b", "c"], {"position": [1.0, 9.0]}, 0)
    rig.sensors.put_joints("joint_states", ["c", "a"], {"position": [9.0]}, 0)
    assert "no position of the joint 'a'" in refusal(Code.WRONG_STATE, rig.sensors.read, 0)
    rig.sensors.put_joints("joint_states", ["a"], {"position": [1.5]}, 0)
    assert np.allclose(rig.sensors.read(0)["mixed"], [math.cos(2), math.cos(-1.5), math.sin(-1.5), 0.5])
    rig.sensors.put_joints("joint_states", ["a"], {"position": [-0.5]}, 0)
    assert "'mixed' holds NaN or infinite" in refusal(Code.WRONG_STATE, rig.sensors.read, 0)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"features": {"x": "tan(cube_pos)"}}, "features.x: unknown function 'tan'"),
        ({"features": {"x": "rotate(cube_pos, cube_quat)"}}, "sizes [3, 4], not [4, 3]"),
        ({"features": {"x": "cube_pos +"}}, "cannot read the formula"),
        ({"features": {"cube_pos": "robot0_eef_pos"}}, "'cube_pos' is defined twice"),
        ({"features": {}}, "read 3 values of 'gripper_to_cube_pos'; the profile lacks it"),
        ({"goal": "cube_poss[2] > 1"}, "did you mean 'cube_pos'"),
        ({"frames": {"base": {}}}, "unknown frame 'panda_link0'"),
        ({"frames": {"panda_link0": {"orientation": [0, 0, 0, 90]}}}, "length of 1, not 90"),
        ({"joints": {"j": {"names": ["a"], "scale": [1, 1]}}}, "2 values for 1 joints"),
        ({"arms": [{**PICK["arms"][0], "limits": {**LIMITS, "low": [1, 1, 1]}}]}, "low must be below"),
        ({"ranges": "peg_in_hole"}, "for the task 'peg_in_hole', not 'pick'"),
    ],
)
def test_a_bad_profile_is_refused_with_its_cause(tmp_path, changes, cause):
    def start(path):
        profile = load_profile(str(path))
        Bridge(profile, Sensors(profile), None)

    (tmp_path / "robot.yaml").write_text(yaml.safe_dump({**PICK, **changes}))
    assert cause in refusal(Code.BAD_CONFIG, start, tmp_path / "robot.yaml")


@pytest.mark.parametrize("name", shipped_names("robots"))
def test_no_shipped_profile_can_arm_as_it_is(name):
    assert all(arm.limits is None for arm in load_profile(name).arms)
