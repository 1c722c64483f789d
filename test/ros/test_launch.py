"""The launch file, under the real `ros2 launch`. The ROS wheels lack it, so this needs a ROS install."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import GetParameters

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


def test_a_robot_joins_a_fleet_in_another_namespace(system, tmp_path):
    system.start("governor")
    system.start("version_server")
    arguments = ["role:=robot", "robot:=sim", "namespace:=cell", f"fleet:={system.namespace}", "robot_id:=007"]
    environment = {**os.environ, "ROS_DOMAIN_ID": str(system.domain_id), "ROS_LOG_DIR": str(tmp_path / "ros")}
    with subprocess.Popen([*LAUNCH, *arguments], env=environment, start_new_session=True) as launch:
        try:
            client = system.client()

            def working():
                return [each for each in json.loads(client.governor.details_json)["robots"] if each["outcomes"]]

            (robot,) = client.wait_for(lambda: client.governor.details_json and working(), "episode")
            assert (robot["id"], robot["generation"]) == ("007", 1)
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


@pytest.mark.parametrize(("name", "cause"), [("none", "none.yaml does not exist"), ("root", "'governor' are ignored")])
def test_a_parameter_file_that_is_missing_or_misses_its_node_stops_it(tmp_path, name, cause):
    (tmp_path / "root.yaml").write_text("governor:\n  ros__parameters:\n    approval: always\n")
    command = [*LAUNCH, "namespace:=cell", "tau:=1", f"params_file:={tmp_path / name}.yaml"]
    ended = subprocess.run(command, env={**os.environ, "ROS_LOG_DIR": str(tmp_path)}, capture_output=True, timeout=120)
    assert (b"tau: IGNORED" in ended.stdout + ended.stderr) == (name == "root")
    assert ended.returncode != 0 and cause.encode() in ended.stdout + ended.stderr


@pytest.mark.parametrize(("given", "sim_time"), [([], True), (["use_sim_time:=false"], False)])
def test_only_an_argument_that_is_given_overrides_the_file(system, tmp_path, given, sim_time):
    (tmp_path / "params.yaml").write_text("/**:\n  ros__parameters: {use_sim_time: true, robot: external}\n")
    arguments = [f"namespace:={system.namespace}", "params_file:=params.yaml", *given]
    environment = {**os.environ, "ROS_DOMAIN_ID": str(system.domain_id), "ROS_LOG_DIR": str(tmp_path / "ros")}
    with subprocess.Popen([*LAUNCH, *arguments], cwd=tmp_path, env=environment, start_new_session=True) as launch:
        try:
            client = system.client()
            client.wait_for(lambda: client.governor.stage, "governor")
            time, robot = client.call(GetParameters, "governor/get_parameters", names=["use_sim_time", "robot"]).values
            assert (time.bool_value, robot.string_value) == (sim_time, "external")
        finally:
            os.killpg(launch.pid, signal.SIGINT)
