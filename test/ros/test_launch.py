"""The launch file, under the real `ros2 launch`. The ROS wheels lack it, so this needs a ROS install."""

import os
import shutil
import signal
import subprocess

import pytest
from diagnostic_msgs.msg import DiagnosticArray

from skill_marshal_ros import qos
from support import BETTER, REACH

pytestmark = pytest.mark.skipif(shutil.which("ros2") is None, reason="the ros2 command is not installed")

LAUNCH = ["ros2", "launch", "skill_marshal", "bringup.launch.py"]


def test_it_starts_a_working_system_from_its_arguments(system, tmp_path):
    (tmp_path / "params.yaml").write_text("/**:\n  ros__parameters:\n    selector: freeze\n    episodes: 3\n")
    arguments = [f"namespace:={system.namespace}", "library:=123E5", "params_file:=params.yaml", "selector:=naive"]
    environment = {**os.environ, "ROS_DOMAIN_ID": str(system.domain_id), "ROS_LOG_DIR": str(tmp_path / "ros")}
    with subprocess.Popen([*LAUNCH, *arguments], cwd=tmp_path, env=environment, start_new_session=True) as launch:
        try:
            client = system.client()
            decision = client.verdict(client.propose(REACH, BETTER))
            assert (decision.selector, decision.generation) == ("naive", 2) and '"episodes":3' in decision.details_json
            client.wait_for(lambda: any(each.generation == 2 for each in client.episodes.values()), "episode")
            assert (tmp_path / "123E5" / "ledger.sqlite").is_file()
        finally:
            os.killpg(launch.pid, signal.SIGINT)


def test_it_starts_the_bridge_in_shadow_mode(system, tmp_path):
    arguments, health = [f"namespace:={system.namespace}", "role:=robot", "bridge:=peg_in_hole"], {}
    environment = {**os.environ, "ROS_DOMAIN_ID": str(system.domain_id), "ROS_LOG_DIR": str(tmp_path / "ros")}
    with subprocess.Popen([*LAUNCH, *arguments], env=environment, start_new_session=True) as launch:
        try:
            client = system.client()
            client.follow(DiagnosticArray, "/diagnostics", qos.CONTROL, lambda m: health.update({m.status[0].name: m}))
            client.wait_for(lambda: len(health) == 2, "diagnostics")
            message = health[f"{system.namespace}/robot_bridge"].status[0].message
            assert message == "shadow: no pose has come on right_controller/current_pose"
        finally:
            os.killpg(launch.pid, signal.SIGINT)


def test_a_missing_parameter_file_stops_it(tmp_path):
    environment = {**os.environ, "ROS_LOG_DIR": str(tmp_path)}
    ended = subprocess.run([*LAUNCH, "params_file:=none.yaml"], env=environment, capture_output=True, timeout=120)
    assert ended.returncode != 0 and b"none.yaml does not exist" in ended.stdout + ended.stderr
