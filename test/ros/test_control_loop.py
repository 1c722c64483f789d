"""The scheduler's control loop in this process, against a robot that the test moves by hand."""

import array
import json
import secrets
import threading
import time

import numpy as np
import pytest
import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.time import Time
from sensor_msgs.msg import Image
from skill_marshal import msg, srv

from camera_skills import WRIST, camera_file, camera_task
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.ecm.format import parse_ecm
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.robot.episode import Episode
from skill_marshal_ros import qos
from skill_marshal_ros.observations import image_topic
from skill_marshal_ros.parameters import SchedulerParameters
from skill_marshal_ros.robot_link import RobotLink

IMAGE, HAND = f"{WRIST}_image", [0.1, 0.2, 0.9]
TASK = camera_task(size=(4, 6), cameras=(WRIST, "agentview"))
SKILL = parse_ecm(camera_file(camera_task(size=(4, 6))))


def picture(stamp):
    return np.random.default_rng(stamp).integers(0, 256, (4, 6, 3), np.uint8)


def action_for(stamp):
    episode = Episode(Program(atomic(TASK), {"atomic": SKILL}))
    return episode.answer({"robot0_eef_pos": np.array(HAND)}, None, {IMAGE: picture(stamp)}).tolist()


class Loop:
    """Stamps are whole seconds, and each has a picture of its own."""

    def __init__(self, **parameters):
        self.node, robot = rclpy.create_node("scheduler"), rclpy.create_node("robot")
        self.link = RobotLink(
            self.node, SchedulerParameters(**{"observation_timeout": 60, "policy_timeout": 60, **parameters})
        )
        self.program, self.reply = Program(atomic(TASK), {"atomic": SKILL}), {}
        self.planner, self.resets, self.commands, self.endings = self.program.planners[0], [], [], []
        robot.create_service(srv.ResetRobot, "reset", self._reset)
        robot.create_subscription(msg.Command, "command", self.commands.append, qos.CONTROL)
        self._observations = robot.create_publisher(msg.Observation, "observation", qos.CONTROL)
        self._images = robot.create_publisher(Image, f"observation/{IMAGE}", qos.CONTROL)
        self._executor = SingleThreadedExecutor()
        for node in (self.node, robot):
            self._executor.add_node(node)
        self.until(lambda: not self.link.obstacle())

    def _reset(self, request, response):
        self.resets.append(request)
        response.details_json = json.dumps(self.reply)
        return response

    def start(self, seed=-1):
        for each in (self.resets, self.commands, self.endings):
            each.clear()
        self.link.start(self.program, seed, lambda _: None, lambda _, ending: self.endings.append(ending))

    def begin(self, seed=-1):
        self.start(seed)
        self.until(lambda: self.resets and self._images.get_subscription_count())
        self.settle()

    def until(self, done):
        deadline = time.monotonic() + 60
        while not done():
            assert time.monotonic() < deadline, self.endings
            self._executor.spin_once(timeout_sec=0.01)
            self.link.watch()

    def settle(self):
        """Messages within a process arrive as they are sent, so a few turns hand all of them over."""
        for _ in range(6):
            self._executor.spin_once(timeout_sec=0)

    def observe(self, step, stamp, **fields):
        fields |= {"names": ["robot0_eef_pos"], "sizes": [3], "values": HAND, "stamp": Time(seconds=stamp).to_msg()}
        self._observations.publish(msg.Observation(episode=self.resets[-1].episode, step=step, **fields))
        self.settle()

    def show(self, stamp, **fields):
        padded = array.array("B", np.pad(picture(stamp).reshape(4, 18), ((0, 0), (0, 2))).tobytes())
        image = Image(**{"height": 4, "width": 6, "encoding": "rgb8", "step": 20, "data": padded, **fields})
        image.header.stamp = Time(seconds=stamp).to_msg()
        self._images.publish(image)
        self.settle()

    def step(self, step, stamp, **fields):
        self.show(stamp)
        self.observe(step, stamp, **fields)

    def answer(self):
        self.until(lambda: self.commands)
        command = self.commands.pop(0)
        return command.step, list(command.action)

    def aborted(self):
        """The cause of a hold that lasts until it is cleared."""
        self.until(lambda: self.commands and self.commands[-1].hold)
        assert self.endings == [("aborted", self.commands[-1].cause)]
        assert json.loads(self.commands[-1].details_json) == {"fault": True}
        return self.commands[-1].cause


@pytest.fixture(autouse=True)
def _ros():
    rclpy.init(args=["--ros-args", "-r", f"__ns:=/loop_{secrets.token_hex(4)}"], domain_id=20 + secrets.randbelow(80))
    yield
    rclpy.shutdown()


def test_an_image_meets_its_own_observation_in_any_order():
    loop = Loop()
    loop.begin()
    assert list(json.loads(loop.resets[0].task_json)["cameras"]) == [WRIST]
    loop.step(0, 10)
    assert loop.answer() == (0, action_for(10))
    loop.observe(0, 10)
    assert loop.answer() == (0, action_for(10))

    # The observation comes first and is sent again, and other images come before its own.
    for _ in range(2):
        loop.observe(1, 11)
    for stamp in (10, 99, 11):
        loop.show(stamp)
    assert loop.answer() == (1, action_for(11))

    # Images lag a step behind.
    loop.observe(2, 12)
    loop.observe(3, 13)
    for step in (2, 3):
        loop.show(10 + step)
        assert loop.answer() == (step, action_for(10 + step))

    # One is lost, or so late that the robot has moved on.
    loop.observe(4, 14)
    loop.step(5, 15)
    assert loop.answer() == (5, action_for(15))
    loop.step(4, 14)
    loop.step(6, 16)
    assert loop.answer() == (6, action_for(16)) and not loop.commands


def test_images_of_a_past_episode_or_of_long_ago_are_forgotten():
    loop = Loop()
    loop.begin()
    loop.show(1)
    loop.link.abort("enough")
    loop.aborted()
    loop.show(1)
    loop.begin()
    loop.observe(0, 1)
    for stamp in range(2, 12):
        loop.show(stamp)
    loop.observe(1, 2)
    loop.observe(2, 2, fault="late")
    assert "late; the image 'robot0_eye_in_hand_image' of step 0 did not come" in loop.aborted()
    assert len(loop.commands) == 1


def test_a_wrong_image_aborts_the_episode_with_its_cause():
    loop = Loop()
    for fields, cause in [
        ({"encoding": "bgr8"}, "its encoding is 'bgr8', and must be rgb8"),
        ({"width": 5}, "is 4 by 5 pixels, and the skills read 4 by 6"),
        ({"height": 5}, "it has 80 bytes, and not 5 rows of 20"),
    ]:
        loop.begin()
        loop.observe(0, 1)
        loop.show(1, **fields)
        assert cause in loop.aborted()
    loop.begin()
    loop.step(0, 0)
    loop.answer()
    loop.step(1, 0)
    assert "steps 0 and 1 have the same stamp" in loop.aborted()

    loop.reply = {"observation_timeout": 0.5}
    loop.begin()
    loop.step(0, 1)
    loop.answer()
    loop.show(3)
    loop.observe(1, 2)
    assert loop.aborted().endswith(f"/observation/{IMAGE}: those that came have other stamps than the observation")


def test_any_features_name_gives_a_topic_of_its_own():
    node, names = rclpy.create_node("names"), ["pixels", "images.top", "images/top", "3d cam", "é"]
    topics = [node.create_publisher(Image, image_topic(node, name), 1).topic_name for name in names]
    assert [each.partition("/observation/")[2] for each in topics[:4]] == [
        "pixels",
        "images_2etop",
        "images_2ftop",
        "_33d_20cam",
    ]


def test_a_policy_gets_the_robots_seed_or_else_the_goals_and_the_robot_may_end_the_episode(monkeypatch):
    loop, seeds = Loop(), []
    plan = loop.planner.plan
    monkeypatch.setattr(loop.planner, "plan", lambda queries: seeds.append(queries[0].seed) or plan(queries))
    for asked, details in ((7, ""), (-1, '{"seed": 8}'), (-1, "")):
        loop.begin(asked)
        loop.step(0, 1, details_json=details)
        loop.answer()
        loop.step(1, 2, details_json='{"ended": true}', goal=msg.Observation.NOT_ACHIEVED)
        assert loop.answer() == (1, []) and loop.endings == [
            ("failure", "the environment ended the episode, and the goal was not achieved")
        ]
    assert seeds[::2] == [7, 8, loop.resets[0].episode]


def test_a_policy_that_blocks_delays_no_hold_and_its_late_action_is_never_sent(monkeypatch):
    loop, free, entered = Loop(policy_timeout=0.5), threading.Event(), []
    plan = loop.planner.plan

    def stall_after_the_first_step(queries):
        if queries[0].step:
            entered.append(free.wait(60))
        return plan(queries)

    monkeypatch.setattr(loop.planner, "plan", stall_after_the_first_step)
    for rolled_back in (True, False):
        loop.begin()
        loop.step(0, 1)
        assert loop.answer() == (0, action_for(1))
        loop.step(1, 2)
        if rolled_back:
            loop.link.abort("a rollback")
        assert loop.aborted() == ("a rollback" if rolled_back else "the policy gave no action for 0.5 s")
    assert not entered
    free.set()
    loop.until(lambda: len(entered) == 2)
    loop.begin()
    loop.step(0, 5)
    assert loop.answer() == (0, action_for(5)) and not loop.commands


@pytest.mark.parametrize("method", ["verify", "plan"])
def test_a_policy_that_cannot_be_asked_aborts_and_an_unverified_one_moves_nothing(monkeypatch, method):
    def fail(*_):
        raise MarshalError(Code.UNAVAILABLE, "the server is gone")

    loop = Loop()
    monkeypatch.setattr(loop.planner, method, fail)
    if method == "plan":
        loop.begin()
        loop.step(0, 1)
    else:
        loop.start()
    assert loop.aborted() == "the server is gone" and len(loop.resets) == (method == "plan")


def test_late_and_unanswered_observations_count_as_missed_deadlines():
    loop, now = Loop(), int(time.time())
    loop.reply = {"deadline": 500}
    loop.begin()
    for step, age, missed in ((0, 900, 0), (1, 1, 0), (2, 600, 1), (5, 2, 3)):
        loop.step(step, now - age)
        assert (loop.answer()[0], loop.link.missed_deadlines) == (step, missed)
    assert loop.link.deadline == 500 and 600 <= loop.link.slowest_answer < 900
