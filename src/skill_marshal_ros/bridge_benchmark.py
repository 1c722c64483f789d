"""Measures the processor time that the bridge needs to follow a driver's joint states during an episode.

scripts/isolated python -m skill_marshal_ros.bridge_benchmark
"""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import JointState
from skill_marshal import msg, srv
from std_srvs.srv import Trigger

from skill_marshal_ros import qos
from skill_marshal_ros.client import Client
from skill_marshal_ros.local_system import LocalSystem
from skill_marshal_ros.runtime import call

_SECONDS = 10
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


def _start_episode(client: Client, send_joints: Callable[[], None]) -> None:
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
        send_joints()
        time.sleep(0.1)
    reset = client.node.create_client(srv.ResetRobot, "reset")
    call(reset, srv.ResetRobot.Request(episode=1, task="peg_in_hole"), client.timeout)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, LocalSystem(Path(folder)) as system:
        (profile := Path(folder) / "profile.yaml").write_text(yaml.safe_dump(_PROFILE))
        system.start("robot_bridge", profile=str(profile))
        client, pid = system.client(), system.processes["robot_bridge"].pid
        publisher = client.node.create_publisher(JointState, "joint_states", qos.CONTROL)
        message = JointState(name=_JOINTS, velocity=[1.0] * 9, effort=[1.0] * 9)

        def send_joints() -> None:
            message.header.stamp, message.position = client.node.get_clock().now().to_msg(), [time.monotonic()] * 9
            publisher.publish(message)

        _start_episode(client, send_joints)
        for rate in (1, 100, 1000):
            start, used = time.monotonic(), _processor_seconds(pid)
            for number in range(rate * _SECONDS):
                time.sleep(max(0, start + number / rate - time.monotonic()))
                send_joints()
            time.sleep(max(0, start + _SECONDS - time.monotonic()))
            seconds, used = time.monotonic() - start, _processor_seconds(pid) - used
            print(f"{rate * _SECONDS / seconds:5.0f} messages a second: {used / seconds:.0%} of a core")
        print(system.log("robot_bridge"), end="")


if __name__ == "__main__":
    main()
