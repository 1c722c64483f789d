"""The bridge's node against stand-ins for real drivers, in this process. The test is the scheduler, and its clock."""

import contextlib
import secrets
import sys
import time

import numpy as np
import pytest
import rclpy
import yaml
from geometry_msgs.msg import PoseStamped, TransformStamped
from lifecycle_msgs.msg import TransitionEvent
from rclpy.executors import SingleThreadedExecutor
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import JointState

import standard_types
from skill_marshal_core.bridge.sensors import Fault
from skill_marshal_core.errors import Code
from skill_marshal_core.tasks.spec import load_task
from skill_marshal_ros import inbox, qos
from skill_marshal_ros.robot_bridge import RobotBridge
from support import refusal

FINGER, CUBE = "panda_finger_joint1", 0.021
LIMITS = {"low": [-9, -9, -9], "high": [9, 9, 9], "speed": 2, "turn_rate": 20}
GRIPPER = {"action": "panda_hand_controller/gripper_cmd", "open": 0.04, "closed": 0.0, "max_effort": 20}
FRANKA = {**GRIPPER, "action": "panda_gripper/gripper_action"}


@pytest.fixture(scope="module")
def drivers():
    standard_types.provide()
    import stand_in_drivers

    return stand_in_drivers


class Bench:
    """A bridge, an arm, and a gripper that has a cube between its fingers."""

    def __init__(self, folder, drivers):
        self.folder, self.drivers, self.finger, self.executor = folder, drivers, 0.04, None

    def set_up(self, controller=None, hand=None, profile=(), **arm):
        arm = {"pose": "hand", "frame": "base", "topic": "arm_controller/target_frame", "type": "pose", **arm}
        arms = [{"scale": [1, 1], "limits": LIMITS, "gripper": GRIPPER, **arm}]
        document = {"task": "pick", "rate": 20, "frames": {"base": {}}, "max_age": 300, "deadline": 300, "arms": arms}
        document |= {"poses": {"hand": {"topic": "hand", "frame": "base"}}, "joints": {"finger": {"names": [FINGER]}}}
        (path := self.folder / "profile.yaml").write_text(yaml.safe_dump(document | dict(profile)))
        # With no /clock, the bridge's own timer never takes a control step.
        settings = ["-p", f"profile:={path}", "-p", "use_sim_time:=true", "-r", f"__ns:=/bench_{secrets.token_hex(4)}"]
        rclpy.init(args=["--ros-args", *settings], domain_id=20 + secrets.randbelow(80))
        self.executor = SingleThreadedExecutor()
        self.node, self.robot = RobotBridge(), rclpy.create_node("robot")
        self.arm, self.bridge = (controller or self.drivers.CartesianController)(), self.node._bridge
        for node in (self.node, self.robot, self.arm):
            self.executor.add_node(node)
        self.hand = (hand or self.drivers.PositionController)(self.robot)
        self.poses = self.robot.create_publisher(PoseStamped, "hand", qos.CONTROL)
        self.joints = self.robot.create_publisher(JointState, "joint_states", qos.CONTROL)
        return self

    def begin(self):
        self.until(lambda: self.publish() or self.settle() or self.is_armable())
        self.bridge.arm()
        self.bridge.start(1, load_task("pick"))
        self.step = 0
        return self

    def is_armable(self):
        with contextlib.suppress(Fault):
            return self.bridge.check_armable() is None

    def until(self, done):
        deadline = time.monotonic() + 60
        while not done():
            assert time.monotonic() < deadline, self.node._health().message
            self.executor.spin_once(timeout_sec=0.01)

    def settle(self):
        """Messages within a process arrive as they are sent, so a few turns hand all of them over."""
        for _ in range(25):
            self.executor.spin_once(timeout_sec=0)

    def publish(self):
        message = PoseStamped()
        message.header.frame_id = "base"
        message.pose.position.x, message.pose.position.y, message.pose.position.z = self.arm.position.tolist()
        self.poses.publish(message)
        self.joints.publish(JointState(name=[FINGER], position=[self.finger]))

    def act(self, steps, x=0.0, grip=0.0):
        for _ in range(steps):
            self.bridge.command(1, self.step, [x, 0, 0, 0, 0, 0, grip])
            self.settle()
            self.arm.advance(0.05)
            self.hand.advance(0.05, self.finger)
            self.finger = self.finger if self.hand.target is None else max(self.hand.target, CUBE)
            self.publish()
            self.step += 1
            self.bridge.tick()
        self.settle()

    def shown(self, key):
        return self.node._health().values[key]


@pytest.fixture
def bench(tmp_path, drivers):
    yield (bench := Bench(tmp_path, drivers))
    for node in bench.executor.get_nodes():
        node.destroy_node()
    rclpy.shutdown()


@pytest.mark.parametrize("iterations", [1, 10])
def test_a_soft_controller_is_no_fault_and_its_share_is_shown(bench, drivers, iterations):
    bench.set_up(lambda: drivers.CartesianController(iterations)).begin().act(25, x=0.5)
    share = bench.arm.position[0] / (25 * 0.025)
    assert bench.bridge.state == "running" and share == pytest.approx({1: 0.017, 10: 0.165}[iterations], rel=0.15)
    assert bench.shown("arm0_covered_share") == [pytest.approx(share, rel=0.05), None]
    assert bench.shown("arm0_suggested_scale") == [pytest.approx(0.24 / share, rel=0.05), None]


def test_a_controller_that_was_never_activated_is_a_fault(bench, drivers):
    bench.set_up(lambda: drivers.CartesianController(active=False))
    # The bridge may have started too late to hear of its state.
    bench.node._arms[0]._controllers.clear()
    bench.begin().act(12, x=0.5)
    assert "'hand' has not moved under the commands on arm_controller/target_frame" in bench.bridge.fault


def test_a_controller_that_is_deactivated_is_a_fault_until_it_is_active(bench):
    bench.set_up().begin().act(3, x=0.5)
    bench.arm.trigger_deactivate()
    bench.act(1, x=0.5)
    assert bench.bridge.fault.endswith("/arm_controller is not active")
    assert "is not active" in refusal(Code.WRONG_STATE, bench.bridge.clear)
    bench.arm.trigger_activate()
    bench.settle()
    bench.bridge.clear()
    assert bench.bridge.state == "ready"


def test_a_controller_that_starts_again_is_not_held_to_its_predecessors_state(bench, drivers):
    bench.set_up(drivers.Servo, type="twist").begin()
    topic = "arm_controller/transition_event"
    old = bench.robot.create_publisher(TransitionEvent, topic, qos.CONTROL)
    bench.until(lambda: old.publish(TransitionEvent()) or not bench.is_armable())
    bench.settle()
    bench.robot.destroy_publisher(old)
    # The new one was activated before the bridge found it.
    bench.robot.create_publisher(TransitionEvent, topic, qos.CONTROL)
    assert bench.is_armable()


@pytest.mark.parametrize(
    ("unitless", "x", "speed", "share"), [(None, 0.2, 0.08, 0.4), ([0.4, 0.8], 0.2, 0.2, 1), ([0.4, 0.8], 1, 0.4, 1)]
)
def test_servo_moves_at_the_speed_that_was_asked_for_up_to_its_own_limit(bench, drivers, unitless, x, speed, share):
    bench.set_up(drivers.Servo, type="twist", unitless=unitless).begin().act(4, x=x)
    assert bench.arm.position[0] / 0.2 == pytest.approx(speed)
    assert bench.shown("arm0_covered_share")[0] == share and bench.bridge.limited == 4 * (x == 1)


@pytest.mark.parametrize("keys", [{}, {"joint": FINGER, "speed": 0.03, "max_effort": 0}])
def test_a_parallel_gripper_is_found_under_the_same_action_name(bench, drivers, keys):
    bench.set_up(hand=drivers.ParallelController, gripper=GRIPPER | keys).begin().act(8, grip=1)
    assert [goal.position[0] for goal in bench.hand.goals] == pytest.approx([0.016, 0.012, 0.008, 0.004, 0])
    last = bench.hand.goals[-1]
    assert [last.name, list(last.velocity), list(last.effort)] == ([[FINGER], [0.03], []] if keys else [[], [], [20]])
    assert bench.bridge.state == "running"


@pytest.mark.parametrize("action", ["gripper_action", "grasp"])
def test_the_franka_hand_keeps_its_object_until_it_is_told_to_open_wider(bench, drivers, action):
    bench.set_up(hand=drivers.FrankaGripper, gripper={**GRIPPER, "action": f"panda_gripper/{action}"}).begin()
    for steps, grip in ((5, -1), (1, 1), (1, -1)):
        bench.act(steps, grip=grip)
    assert bench.hand.goals == ["move"]
    for steps, grip in ((20, 1), (4, -1), (2, 1)):
        bench.act(steps, grip=grip)
    bench.bridge.disarm()
    bench.begin().act(6, grip=1)
    assert bench.hand.goals == ["move", "grasp"] and bench.hand.squeezing
    bench.act(6, grip=-1)
    assert bench.hand.goals == ["move", "grasp", "move"] and bench.bridge.state == "running"


def test_the_franka_hand_gets_one_goal_at_a_time_and_none_after_a_hold(bench, drivers):
    bench.set_up(hand=drivers.FrankaGripper, gripper=FRANKA).begin().act(2, grip=1)
    bench.act(7, grip=-1)
    bench.bridge.trip("a fault")
    bench.act(10)
    assert bench.hand.goals == ["grasp"] and bench.hand.squeezing and not bench.hand.overlaps


def test_an_error_of_the_franka_hand_is_a_fault(bench, drivers):
    bench.set_up(hand=drivers.FrankaGripper, gripper=FRANKA).begin()
    bench.hand.error = "libfranka gripper: Command failed!"
    bench.act(3, grip=1)
    assert bench.bridge.fault == "the Franka Hand panda_gripper failed to grasp: libfranka gripper: Command failed!"


def test_without_franka_msgs_a_dropped_object_is_a_fault_that_names_the_cure(bench, drivers, monkeypatch):
    monkeypatch.setitem(sys.modules, "franka_msgs.action", None)
    bench.set_up(hand=drivers.FrankaGripper, gripper=FRANKA).begin()
    assert "install franka_msgs" in bench.node._health().message
    bench.act(18, grip=1)
    assert bench.hand.goals == ["grasp"] and "default_grasp_epsilon.outer" in bench.bridge.fault


def test_a_moving_joint_that_only_gets_new_stamps_is_stale(bench):
    bench.set_up().begin()
    for second in (1, 2 + 300):
        message = JointState(name=["elbow", FINGER], position=[1.0, 0.04], velocity=[0.3, 0.0])
        message.header.stamp.sec = second
        bench.joints.publish(message)
        bench.bridge.watch()
    assert "joint_states is stale, though its stamps are new: 'elbow'" in bench.bridge.fault


def test_an_action_that_cannot_be_called_is_named(bench):
    """A clash of types makes DDS refuse the client, as a security policy would."""

    def clash(node):
        node.create_publisher(JointState, f"{GRIPPER['action']}/_action/status", 1)
        feedback = bench.drivers.GripperCommand.Impl.FeedbackMessage
        node.create_publisher(feedback, f"{GRIPPER['action']}/_action/feedback", 1)

    bench.set_up(hand=clash)
    bench.until(lambda: bench.publish() or "cannot call the action panda_hand" in bench.node._health().message)


def test_a_bad_action_name_is_refused_at_the_start(bench):
    assert "bad name" in refusal(Code.BAD_CONFIG, bench.set_up, gripper={**GRIPPER, "action": "bad name"})


def test_joint_state_publisher_is_warned_of(bench):
    bench.set_up().begin()
    assert bench.node._health().level == "ok"
    bench.executor.add_node(restamper := rclpy.create_node("joint_state_publisher"))
    restamper.create_publisher(JointState, "joint_states", 10)
    bench.until(lambda: "joint_state_publisher restamps joint_states" in bench.node._health().message)


def test_a_fast_publisher_neither_hides_a_slow_one_nor_is_decoded_in_full(bench, monkeypatch):
    from tf2_msgs.msg import TFMessage

    poses = {"hand": {"topic": "hand", "frame": "base"}, "a": {"frame": "a"}, "b": {"frame": "b"}}
    bench.set_up(profile={"poses": poses, "joints": {"j": {"names": ["a", "b"]}}, "tf": "tf"})
    tf = bench.robot.create_publisher(TFMessage, "tf", qos.CONTROL)
    bench.until(lambda: all(each.get_subscription_count() for each in (tf, bench.joints, bench.poses)))
    bench.publish()
    bench.node._health()
    decoded = []
    monkeypatch.setattr(inbox, "deserialize_message", lambda *raw: decoded.append(raw) or deserialize_message(*raw))
    for name, value in [("a", 7.0), *(("b", value) for value in np.arange(200.0).tolist())]:
        bench.joints.publish(JointState(name=[name], position=[value]))
        hop = TransformStamped(child_frame_id=name)
        hop.header.frame_id, hop.transform.translation.x = "base", value
        tf.publish(TFMessage(transforms=[hop]))
    assert [bench.shown(key) for key in ("j", "a_pos", "b_pos")] == [[7, 199], [7, 0, 0], [199, 0, 0]]
    assert len(decoded) == 4
