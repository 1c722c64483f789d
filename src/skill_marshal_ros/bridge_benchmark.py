"""Measures the processor time that the bridge needs to follow a driver's joint states, or a camera, during an episode.

scripts/isolated python -m skill_marshal_ros.bridge_benchmark
"""

from __future__ import annotations

import array
import contextlib
import io
import os
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped
from PIL import Image as Picture
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image, JointState
from skill_marshal import msg, srv
from std_srvs.srv import Trigger

from skill_marshal_core.files import shipped
from skill_marshal_core.tasks.spec import Task, load_task
from skill_marshal_ros import qos
from skill_marshal_ros.client import Client
from skill_marshal_ros.local_system import LocalSystem
from skill_marshal_ros.runtime import call

_SECONDS = 10
_CAMERAS = (("rgb8", 480, 640), ("yuyv", 480, 640), ("rgb8", 720, 1280), ("jpeg", 720, 1280))
_JOINTS = [f"joint{number}" for number in range(9)]
_LIMITS = {"low": [-1, -1, -1], "high": [1, 1, 1], "speed": 1, "turn_rate": 1}
_ARM = {"pose": "hand", "frame": "base", "type": "pose", "scale": [1, 1], "limits": _LIMITS}
# A busy machine must not end the episode. The fixed hand's `max_age` keeps the watchdog at its usual pace.
_PROFILE = {
    "task": "peg_in_hole",
    "rate": 20,
    "max_age": 300,
    "deadline": 300,
    "frames": {"base": {}},
    "joints": {"angles": {"names": _JOINTS}, "speeds": {"names": _JOINTS, "field": "velocity"}},
    "poses": {"hand": {"frame": "base", "max_age": 0.075}},
    "arms": [{**_ARM, "topic": "left"}, {**_ARM, "topic": "right"}],
}


def _processor_seconds(pid: int) -> float:
    """The user and system time of all of a process's threads, which includes those of DDS."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _start_episode(client: Client, send: Callable[[], None], task: Task) -> None:
    """Arms the bridge, and stands in for the controllers and for a scheduler that keeps the arms still."""
    commands = client.node.create_publisher(msg.Command, "command", qos.CONTROL)

    def answer(seen: Any) -> None:
        commands.publish(msg.Command(episode=seen.episode, step=seen.step, action=[0.0] * 12))

    client.follow(msg.Observation, "observation", qos.NEWEST, answer)
    for topic in ("left", "right"):
        client.follow(PoseStamped, topic, qos.NEWEST, lambda _: None)
    arm = client.node.create_client(Trigger, "robot_bridge/arm")
    arm.wait_for_service(client.timeout)
    while not client.result_of(arm.call_async(Trigger.Request())).success:
        send()
        time.sleep(0.1)
    reset = client.node.create_client(srv.ResetRobot, "reset")
    call(reset, srv.ResetRobot.Request(episode=1, task_json=task.model_dump_json()), client.timeout)


def _share_of_a_core(system: LocalSystem, rate: int, send: Callable[[], None]) -> float:
    pid = system.processes["robot_bridge"].pid
    start, used = time.monotonic(), _processor_seconds(pid)
    for number in range(rate * _SECONDS):
        time.sleep(max(0, start + number / rate - time.monotonic()))
        send()
    time.sleep(max(0, start + _SECONDS - time.monotonic()))
    return (_processor_seconds(pid) - used) / (time.monotonic() - start)


@contextlib.contextmanager
def _bridge(**keys: object) -> Iterator[tuple[LocalSystem, Client]]:
    with tempfile.TemporaryDirectory() as folder, LocalSystem(Path(folder)) as system:
        (profile := Path(folder) / "profile.yaml").write_text(yaml.safe_dump(_PROFILE | keys))
        system.start("robot_bridge", profile=str(profile))
        yield system, system.client()
        print(system.log("robot_bridge"), end="")


def _follow_joints() -> None:
    with _bridge() as (system, client):
        publisher = client.node.create_publisher(JointState, "joint_states", qos.CONTROL)
        message = JointState(name=_JOINTS, velocity=[1.0] * 9, effort=[1.0] * 9)

        def send() -> None:
            message.header.stamp, message.position = client.node.get_clock().now().to_msg(), [time.monotonic()] * 9
            publisher.publish(message)

        _start_episode(client, send, load_task("peg_in_hole"))
        for rate in (1, 100, 1000):
            print(f"{rate:5} joint states a second: {_share_of_a_core(system, rate, send):.0%} of a core")


def _frame(encoding: str, height: int, width: int) -> Any:
    """A smooth picture with a sensor's noise."""
    random = np.random.default_rng()
    smooth = Picture.fromarray(random.integers(0, 250, (12, 16, 3), np.uint8)).resize((width, height))
    pixels = np.asarray(smooth) + random.integers(0, 5, (height, width, 3), np.uint8)
    if encoding == "jpeg":
        Picture.fromarray(pixels).save(file := io.BytesIO(), "jpeg", quality=95)
        return CompressedImage(format=encoding, data=array.array("B", file.getvalue()))
    pixels = pixels[..., :2] if encoding == "yuyv" else pixels
    data = array.array("B", pixels.tobytes())
    return Image(encoding=encoding, height=height, width=width, step=len(data) // height, data=data)


def _follow_camera(encoding: str, height: int, width: int) -> None:
    crop = {"left": (width - height) // 2, "height": height, "width": height}
    camera = {"topic": "camera", "compressed": encoding == "jpeg", "crop": crop, "resize": [84, 84]}
    with _bridge(joints={}, cameras={"agentview": camera}) as (system, client):
        frames = deque(_frame(encoding, height, width) for _ in range(5))
        publisher = client.node.create_publisher(type(frames[0]), "camera", qos_profile_sensor_data)
        shown: list[dict[str, str]] = []

        def send() -> None:
            frames.rotate()
            frames[0].header.stamp = client.node.get_clock().now().to_msg()
            publisher.publish(frames[0])

        def note(message: Any) -> None:
            shown.append({each.key: each.value for each in message.status[0].values})

        client.follow(DiagnosticArray, "/diagnostics", qos.CONTROL, note)
        _start_episode(client, send, load_task("peg_in_hole").changed(cameras={"agentview": [84, 84]}))
        share, came = _share_of_a_core(system, 30, send), shown[-1]["agentview_image_rate"]
        print(f"{encoding}, {height} by {width}, 30 a second: {share:.0%} of a core, and {came} a second came")


def main() -> None:
    os.environ.setdefault("FASTRTPS_DEFAULT_PROFILES_FILE", str(shipped("config", "large_images.xml")))
    _follow_joints()
    for camera in _CAMERAS:
        _follow_camera(*camera)


if __name__ == "__main__":
    main()
