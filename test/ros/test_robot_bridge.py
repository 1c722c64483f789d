"""The scheduler and the bridge as processes, against robots that speak standard messages only."""

import array
import gc
import io
import math
import os
import queue
import signal
import time

import numpy as np
import pytest
import yaml
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import PoseStamped, TwistStamped
from PIL import Image as Picture
from rclpy.action import ActionClient
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image
from skill_marshal import action, msg
from std_srvs.srv import Trigger

import standard_types
from camera_skills import camera_file, camera_task
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.ecm.format import parse_ecm
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.files import shipped
from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
from skill_marshal_core.governance.changes import Adopt, FirstVersion
from skill_marshal_core.library.library import Library
from skill_marshal_core.robot.cache import ReleaseCache
from skill_marshal_core.robot.episode import Episode
from skill_marshal_core.schema import read_yaml
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.tasks.spec import load_task
from skill_marshal_ros import qos
from support import eventually, linear_ecm, refusal, shipped_program

EPISODES = int(os.environ.get("BRIDGE_EPISODES", "4"))
WIDE = {"low": [-1, -1, -1], "high": [1, 1, 1], "speed": 2, "turn_rate": 20}


class Cell:
    """A scheduler that boots `program` from its cache, and a bridge with `profile`."""

    def __init__(self, system, program, profile, **parameters):
        home = program.task if program.task.cameras else None
        skills = tuple(
            FirstVersion(skill=k, content=ecm.content, label="a", task=home) for k, ecm in program.ecms.items()
        )
        with Library(system.library, writable=True) as library:
            adoption = Adopt(skills=skills, compositions=(program.composition,), actor="tester", reason="a test")
            MonitoredWriter(library, Settings()).execute(adoption)
            ReleaseCache(system.folder / "robot").install(library.active(), library.objects.get)
        (system.folder / "profile.yaml").write_text(yaml.safe_dump(profile, sort_keys=False))
        system.start("scheduler", boot_wait=0, observation_timeout=300)
        system.start("robot_bridge", profile=str(system.folder / "profile.yaml"), **parameters)
        self.system, self.client, self.name, self.health = system, system.client(), program.composition.name, {}
        self.client.follow(DiagnosticArray, "/diagnostics", qos.CONTROL, self._on_diagnostics)
        self._execute = ActionClient(self.client.node, action.ExecuteComposition, "scheduler/execute")

    def _on_diagnostics(self, message):
        self.health.update({status.name: status for status in message.status})

    def status(self, node="robot_bridge"):
        return self.health.get(f"{self.system.namespace}/{node}", DiagnosticStatus())

    def shows(self, **values):
        return {(key, str(value)) for key, value in values.items()} <= {(v.key, v.value) for v in self.status().values}

    def ask(self, service):
        client = self.client.node.create_client(Trigger, f"robot_bridge/{service}")
        assert client.wait_for_service(120)
        return self.client.result_of(client.call_async(Trigger.Request()))

    def send(self):
        assert self._execute.wait_for_server(120)
        goal = action.ExecuteComposition.Goal(composition=self.name)
        return self.client.result_of(self.client.request(lambda: self._execute.send_goal_async(goal)))

    def result(self, handle):
        return self.client.result_of(self.client.request(handle.get_result_async)).result


@pytest.mark.parametrize(
    ("name", "arms"),
    [
        ("pick", [("cartesian_motion_controller", "panda_link0", PoseStamped)]),
        (
            "peg_in_hole",
            [("right_controller", "right_link0", PoseStamped), ("left_controller", "left_link0", TwistStamped)],
        ),
    ],
)
def test_a_composition_succeeds_through_the_bridge_on_the_seeds_that_its_probe_does(system, name, arms):
    standard_types.provide()
    from stand_in import StandIn

    program, seeds = shipped_program(composition=name), np.arange(1000, 1000 + EPISODES)
    # The stand-in is as soft as the simulator, and its seconds are not the wall's.
    profile = read_yaml(shipped("config", "robots", f"{name}.yaml")) | {"max_age": 300, "deadline": 300}
    for arm, (_, _, kind) in zip(profile["arms"], arms, strict=True):
        arm.update(scale=[1, 1], limits=WIDE, type="pose" if kind is PoseStamped else "twist")
    cell = Cell(system, program, profile, use_sim_time=True)
    robot = StandIn(cell.client.node, program.task, arms)
    eventually(lambda: robot.reset(0) or time.sleep(0.2) or cell.status().message == "shadow")
    assert cell.ask("arm").success

    results = []
    for count, seed in enumerate(seeds, 1):
        robot.reset(seed)
        handle = cell.send()
        robot.run_until(lambda count=count: cell.shows(state="ready", episodes=count) or cell.shows(state="fault"))
        results.append(result := cell.result(handle))
        assert result.code == 0, result.message
        assert result.outcome == "failure" or robot.flags[result.steps], "the profile's goal is not robosuite's"
    probed = rollout(NativeWorld(program.task), program, seeds)
    print(f"{name}: {sum(each.success for each in results)} and {probed.successes} of {len(seeds)}")
    assert [each.success for each in results] == probed.success.tolist() and probed.successes
    assert [each.steps for each in results] == probed.steps.tolist()
    # An arm that is the simulated one should be told to keep its scale.
    shown = {each.key: each.value for each in cell.status().values}
    assert yaml.safe_load(shown["arm0_suggested_scale"])[0] == pytest.approx(1, abs=0.25)


def test_the_franka_hand_lifts_the_cube_and_an_inactive_arm_is_no_failure(system):
    standard_types.provide()
    from stand_in import StandIn
    from stand_in_drivers import FrankaGripper

    program, profile = shipped_program(composition="pick"), read_yaml(shipped("config", "robots", "pick.yaml"))
    profile["arms"][0].update(scale=[1, 1], limits=WIDE)
    profile["arms"][0]["gripper"].update(action="panda_gripper/gripper_action", joint="panda_finger_joint1")
    profile["joints"]["robot0_gripper_qvel"]["field"] = "derived_velocity"
    cell = Cell(system, program, profile | {"max_age": 300, "deadline": 300}, use_sim_time=True)
    arms = [("cartesian_motion_controller", "panda_link0", PoseStamped)]
    robot = StandIn(cell.client.node, program.task, arms, FrankaGripper)
    eventually(lambda: robot.reset(1000) or time.sleep(0.2) or cell.status().message == "shadow")
    assert cell.ask("arm").success
    handle = cell.send()
    robot.run_until(lambda: cell.shows(state="ready", episodes=1) or cell.shows(state="fault"))
    assert cell.result(handle).outcome == "success"
    # The hand judges a grasp at its end, which may come after the episode's.
    robot.gripper.advance(1.0, float(robot.world.datas[0].qpos[7]))
    assert robot.gripper.goals == ["move", "grasp"] and robot.gripper.squeezing

    robot.active = False
    robot.reset(1001)
    handle = cell.send()
    robot.run_until(lambda: cell.shows(state="ready", episodes=2) or cell.shows(state="fault"))
    result = cell.result(handle)
    assert result.outcome == "aborted" and "'robot0_eef' has not moved" in result.message


class SlowCell(Cell):
    """One arm at one control step a second, so that a loaded machine cannot decide whether a hold is in time."""

    def __init__(self, system, program=None, **keys):
        push = linear_ecm(np.zeros((12, 3)), [0.5] + [0] * 11, ["hole_pos"])
        program = program or Program(atomic(load_task("peg_in_hole").changed(rate=1)), {"atomic": push})
        arm = {"pose": "hole", "frame": "base", "type": "twist", "scale": [1, 1], "limits": WIDE}
        profile = {"task": program.task.name, "rate": 1, "frames": {"base": {}}, **keys}
        profile["poses"] = {"hole": {"topic": "hand", "frame": "base"}}
        profile["arms"] = [{**arm, "topic": "right"}, {**arm, "topic": "left"}]
        super().__init__(system, program, profile)
        self.twists, self.x, self.last_sent = queue.Queue(), 0.0, 0.0
        self.client.follow(TwistStamped, "right", qos.CONTROL, lambda m: self.twists.put(m.twist.linear.x))
        self.client.follow(TwistStamped, "left", qos.CONTROL, lambda _: None)
        self._poses = self.client.node.create_publisher(PoseStamped, "hand", qos.CONTROL)
        self.client.node.create_timer(0.1, self._publish)
        eventually(lambda: self.status().message == "shadow")

    def _publish(self):
        if (x := self.x) is not None:
            message = PoseStamped()
            message.header.frame_id, message.pose.position.x = "base", x
            self.last_sent = time.monotonic()
            self._poses.publish(message)

    def begin(self):
        """Returns at an episode's second command."""
        self.handle = self.send()
        while not self.twists.get(timeout=60):
            pass
        assert self.twists.get(timeout=60) == pytest.approx(0.025)

    def hold(self):
        """When the arm was told to stop."""
        while self.twists.get(timeout=60):
            pass
        return time.monotonic()

    def clear(self, cause):
        eventually(lambda: self.status().level == DiagnosticStatus.ERROR)
        assert cause in self.status().message
        self.x = 0.0
        assert cause in refusal(Code.ABORTED, self.client.execute, self.name)
        eventually(lambda: self.ask("clear").success)
        eventually(lambda: self.shows(state="ready"))


def test_each_fault_gives_a_named_hold(system):
    """With no limits on time to speak of, so that a process which the machine keeps waiting is no rival cause."""
    cell = SlowCell(system, max_age=300, deadline=300)
    assert "shadow mode" in refusal(Code.ABORTED, cell.client.execute, cell.name) and cell.twists.empty()
    eventually(lambda: "shadow mode" in cell.status("scheduler").message)
    assert cell.ask("arm").message == "ready"

    cell.begin()
    cell.x = math.nan
    cell.hold()
    cell.clear("the pose on hand holds NaN")

    cell.begin()
    cell.handle.cancel_goal_async()
    cell.hold()
    eventually(lambda: cell.shows(state="ready", last_hold="the goal was cancelled"))

    cell.begin()
    rival = cell.client.node.create_publisher(msg.Observation, "observation", qos.CONTROL)
    cell.hold()
    cell.client.node.destroy_publisher(rival)
    cell.clear("observation has more than one publisher")


def test_silence_gives_a_named_hold_within_two_control_periods(system, request):
    # This process is the robot, which would fall silent during a full collection.
    gc.disable()
    request.addfinalizer(gc.enable)
    cell = SlowCell(system)
    assert cell.ask("arm").message == "ready"

    cell.begin()
    cell.x = None
    assert cell.hold() - cell.last_sent < 2
    assert "the pose on hand is stale" in cell.result(cell.handle).message
    assert not cell.ask("clear").success
    cell.clear("the pose on hand is stale")

    cell.begin()
    killed = time.monotonic()
    system.processes["scheduler"].send_signal(signal.SIGKILL)
    assert cell.hold() - killed < 2
    eventually(lambda: "the scheduler missed its deadline of 0.5 s" in cell.status().message)


class CameraCell(SlowCell):
    """It has a raw camera and a compressed one. Only a corner that is cropped away differs from frame to frame."""

    def __init__(self, system):
        task = camera_task("peg_in_hole", (6, 8), ("agentview", "frontview"), name="by_eye", rate=1)
        self.program = Program(atomic(task), {"atomic": parse_ecm(camera_file(task, state=["hole_pos"]))})
        self.views = dict(
            zip(task.images, np.random.default_rng(0).integers(0, 256, (2, 6, 8, 3), np.uint8), strict=True)
        )
        self.frozen, self._frames, self._cameras = False, 0, []
        shape = {"crop": {"top": 1, "height": 12, "width": 16}, "resize": [6, 8]}
        cameras = {
            "agentview": {"topic": "wrist", "max_repeat": 1.5, **shape},
            "frontview": {"topic": "scene/compressed", **shape},
        }
        super().__init__(system, self.program, max_age=300, deadline=300, cameras=cameras)

    def numbers(self):
        shown = {each.key: each.value for each in self.status().values if "_image_" in each.key}
        return {} if "None" in shown.values() else {key: float(value) for key, value in shown.items()}

    def _publish(self):
        super()._publish()
        kinds = {"wrist": Image, "scene/compressed": CompressedImage}
        self._cameras = self._cameras or [
            self.client.node.create_publisher(kind, topic, qos_profile_sensor_data) for topic, kind in kinds.items()
        ]
        self._frames += not self.frozen
        wrist, scene = (
            np.pad(view.repeat(2, 0).repeat(2, 1), ((1, 0), (0, 0), (0, 0)), constant_values=self._frames % 256)
            for view in self.views.values()
        )
        rows = np.pad(wrist[..., ::-1].reshape(13, 48), ((0, 0), (0, 16)))
        Picture.fromarray(scene).save(file := io.BytesIO(), "png")
        messages = (
            Image(height=13, width=16, encoding="bgr8", step=64, data=array.array("B", rows.tobytes())),
            CompressedImage(format="rgb8; png compressed bgr8", data=array.array("B", file.getvalue())),
        )
        for publisher, message in zip(self._cameras, messages, strict=True):
            message.header.stamp = self.client.node.get_clock().now().to_msg()
            publisher.publish(message)


def test_a_skill_acts_on_real_cameras_frames_and_a_frozen_camera_holds_the_arm(system):
    cell, previews = CameraCell(system), queue.Queue()
    cell.client.follow(Image, "observation/frontview_image", qos.NEWEST, previews.put)
    assert bytes(previews.get(timeout=60).data) == cell.views["frontview_image"].tobytes()
    # A rate takes two frames, and the diagnostics come once a second.
    shown = eventually(lambda: (now := cell.numbers()).get("frontview_image_rate") and now)
    assert 0 <= shown["agentview_image_age"] < 300 and 0 < shown["frontview_image_rate"] < 30
    assert cell.ask("arm").message == "ready"
    handle = cell.send()
    actions = Episode(cell.program).answer({"hole_pos": np.zeros(3)}, None, cell.views)
    assert [cell.twists.get(timeout=60) for _ in range(2)] == pytest.approx([0.05 * actions[0]] * 2)
    cell.frozen = True
    cell.hold()
    result = cell.result(handle)
    assert result.outcome == "aborted" and "the camera on wrist is frozen, though its stamps are new" in result.message
    assert not cell.ask("clear").success
    cell.frozen = False
    eventually(lambda: cell.ask("clear").success)
