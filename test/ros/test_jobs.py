"""Calls, single skills and recordings, with a real scheduler and `sim_robot`."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from geometry_msgs.msg import PoseArray
from mcap.reader import make_reader
from rclpy.action import ActionServer, CancelResponse
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.serialization import deserialize_message
from rclpy.task import Future
from sensor_msgs.msg import CameraInfo, Image
from skill_marshal import action, msg
from std_msgs.msg import Float64MultiArray, String
from std_srvs.srv import SetBool

from camera_skills import WRIST, camera_task
from command_line import run
from skill_marshal_core.api.connection import submit
from skill_marshal_core.composition.spec import atomic, build_composition, load_composition
from skill_marshal_core.errors import Code
from skill_marshal_core.governance.changes import Adopt
from skill_marshal_core.robot.recording import Heading, RecordingWriter, Step, read_recording
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_ros import qos
from skill_marshal_ros.calls import build_message
from support import eventually, refusal, shipped_program

CALLS = ["tool/swap=std_srvs/srv/SetBool", "mover=skill_marshal/action/ExecuteComposition"]
TYPES = {
    "std_msgs/msg/String": String,
    "std_msgs/msg/Float64MultiArray": Float64MultiArray,
    "sensor_msgs/msg/Image": Image,
}


def pick_with(name, call, **keys):
    data = load_composition("pick").model_dump()
    data["phases"] = [data["phases"][0], {"name": "outside", "call": call, "wait": 2, **keys}, *data["phases"][1:]]
    return build_composition({**data, "name": name}, name)


class Mover:
    """An action that runs until it is cancelled, unless its goal's seed is 1."""

    def __init__(self, node):
        self.goals, self.cancelled, self._node, self._stop = [], threading.Event(), node, None
        self._server = ActionServer(
            node, action.ExecuteComposition, "mover", self._execute,
            cancel_callback=lambda _: CancelResponse.ACCEPT, callback_group=ReentrantCallbackGroup(),
        )  # fmt: skip
        node.create_timer(0.02, self._look)

    def _look(self):
        if self.goals and self.goals[-1].is_cancel_requested and not self._stop.done():
            self._stop.set_result(None)

    async def _execute(self, goal):
        self._stop = Future(executor=self._node.executor)
        self.goals.append(goal)
        if goal.request.seed == 1:
            goal.succeed()
        else:
            await self._stop
            goal.canceled()
            self.cancelled.set()
        return action.ExecuteComposition.Result(success=True)


@pytest.fixture
def client(system, monkeypatch):
    monkeypatch.setenv("SKILL_MARSHAL_LIBRARY", str(system.library))
    assert run("adopt", "--shipped")[0] == 0
    compositions = (
        pick_with("swapping", {"name": "tool/swap", "request": {"data": True}}, on_failure={"goto": "outside"}),
        pick_with("moving", {"name": "mover", "request": {"seed": 1}}),
        pick_with("stuck", {"name": "mover", "timeout": 3}),
        pick_with("endless", {"name": "mover", "timeout": 600}),
    )
    submit(system.library, Adopt(compositions=compositions, actor="tester"))
    system.start("version_server")
    system.start("scheduler", calls=CALLS, observation_timeout=120)
    system.start("sim_robot", first_seed=0)
    client = system.client()
    client.wait_for_generation(2)
    return client


def test_a_phase_calls_what_the_robot_allows_and_any_hold_cancels_it(system, client):
    answers, asked, commands, mover = [False, True, False, False], [], {}, Mover(client.node)

    def swap(request, response):
        asked.append(request.data)
        response.success, response.message = answers.pop(0), "jammed"
        return response

    client.node.create_service(SetBool, "tool/swap", swap)
    client.follow(
        msg.Command, "command", qos.CONTROL, lambda each: commands.update({(each.episode, each.step, each.hold): each})
    )
    plain = client.execute("pick", 3)
    retried, failed, moved = (client.execute(name, 3) for name in ("swapping", "swapping", "moving"))
    assert [(each.outcome, each.steps) for each in (retried, moved)] == [
        ("success", plain.steps + more) for more in (2, 1)
    ]
    assert asked == [True] * 4 and any('"hand_over": true' in each.details_json for each in commands.values())
    assert (failed.outcome, json.loads(failed.details_json)["phase"]) == ("failure", "outside")
    assert failed.message == "the call of 'tool/swap' in phase 'outside' failed: it answered with no success: jammed"

    assert "did not end within 3 s" in refusal(Code.ABORTED, client.execute, "stuck", 3)
    assert mover.cancelled.wait(60)
    mover.cancelled.clear()
    threading.Thread(target=lambda: eventually(lambda: len(mover.goals) == 3) and system.stop("scheduler")).start()
    client.request(lambda: client._execute.send_goal_async(action.ExecuteComposition.Goal(composition="endless")))
    assert mover.cancelled.wait(60)

    system.start("scheduler", calls=CALLS[:1], cache=str(system.folder / "other"))
    eventually(lambda: "calls 'mover', which this robot does not allow" in client.scheduler.load_error)


def test_a_tree_runs_single_skills_and_each_episode_is_recorded(system, client):
    example, environment = (
        Path(__file__).parents[2] / "examples" / "behaviour_tree.py",
        {"ROS_DOMAIN_ID": str(system.domain_id)},
    )
    command = [sys.executable, example, "--namespace", system.namespace]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count(": success") == 3, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    late = client.execute("pick", 0, skill="reach", max_steps=2)
    assert (late.outcome, late.steps) == ("failure", 2) and "timed out" in late.message
    assert "valid choices: pick/reach" in refusal(Code.UNKNOWN_SKILL, client.execute, "pick", skill="stack/reach")
    assert "unknown feature" in refusal(Code.BAD_PARAMETER, client.execute, "pick", skill="reach", until="x < 1")

    result, program, probed = client.execute("peg_in_hole", 1), shipped_program(), []
    client.wait_for(lambda: client.episodes, "the episode")
    assert [each.composition for each in client.episodes.values()] == ["peg_in_hole"]
    files = eventually(lambda: (found := list((system.folder / "robot" / "episodes").glob("*.mcap")))[4:] and found)
    recording = read_recording(max(files, key=lambda path: path.stat().st_mtime_ns))
    rollout(NativeWorld(program.task), program, np.array([1]), watch=lambda each: probed.append(each.turn.actions[0]))
    assert (recording.heading.generation, recording.ending["outcome"]) == (2, result.outcome)
    assert len(recording.steps) == result.steps + 1 and recording.phases[0] == "reach"
    np.testing.assert_allclose([step.action for step in recording.steps[:5]], probed[:5], atol=1e-4)


def test_ros_itself_reads_a_recordings_messages(tmp_path):
    heading = Heading(generation=3, release_id="x", composition=atomic(camera_task(size=(2, 3))), ecms={})
    pixels = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    with (tmp_path / "a.mcap").open("w+b") as stream:
        writer = RecordingWriter(stream, heading, 5 * 10**9)
        writer.add(
            Step(6 * 10**9, {"object-state": np.array([0.5, 2])}, {f"{WRIST}_image": pixels}, np.ones(7), "reach")
        )
        writer.finish({"outcome": "failure"})
        stream.seek(0)
        reader = make_reader(stream)
        said = {c.topic: deserialize_message(m.data, TYPES[s.name]) for s, c, m in reader.iter_messages()}
        assert reader.get_header().profile == "ros2"
    image = said[f"/episode/images/{WRIST}_image"]
    assert (bytes(image.data), image.step, image.header.stamp.sec) == (pixels.tobytes(), 9, 6)
    assert list(said["/episode/features/object_2dstate"].data) == [0.5, 2] and said["/episode/phase"].data == "reach"
    assert json.loads(said["/episode/release"].data)["generation"] == 3


def test_a_request_is_built_from_plain_data_or_refused():
    built = build_message(PoseArray, {"header": {"frame_id": "a"}, "poses": [{"position": {"x": 1}}]})
    assert (built.header.frame_id, built.poses[0].position.x) == ("a", 1.0)
    assert build_message(CameraInfo, {"k": list(range(9)), "d": [1]}).k.tolist() == list(range(9))
    for kind, values in [
        (PoseArray, {"pose": []}),
        (PoseArray, {"poses": {"position": {}}}),
        (PoseArray, {"header": 1}),
        (CameraInfo, {"k": [1]}),
        (CameraInfo, {"height": -1}),
        (CameraInfo, {"d": ["x"]}),
        (CameraInfo, {"d": [10**400]}),
        (SetBool.Request, {"data": "yes"}),
    ]:
        with pytest.raises(ValueError, match=r"PoseArray|Header|CameraInfo|SetBool"):
            build_message(kind, values)
