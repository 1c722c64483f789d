"""The two roles in folders and Python environments of their own, with nothing between them but UDP."""

import os
import shutil
import signal
import subprocess
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from skill_marshal import msg, srv

from command_line import run
from skill_marshal_core.api.connection import LocalLink
from skill_marshal_ros import qos
from skill_marshal_ros.local_system import LocalSystem
from skill_marshal_ros.loopback import udp_on_loopback
from small import PAIR, adopt_pair, constant
from support import edited, eventually

ROOT = Path(__file__).parents[2]
ON_THE_ROBOT = ("numba", "numpy", "pydantic", "pyyaml", "safetensors")


def link_distribution(name, site):
    """Links an installed distribution into `site`, with all that it requires."""
    distribution = metadata.distribution(name)
    for top in {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}:
        if not (site / top).exists():
            (site / top).symlink_to(distribution.locate_file(top))
    return [
        each.name
        for each in map(Requirement, distribution.requires or ())
        if not each.marker or each.marker.evaluate({"extra": ""})
    ]


def make_robot(system):
    """Gives `system` a Python with ROS, a copy of our code, and only the libraries that a robot needs."""
    home = system.folder
    venv.create(home / "venv", symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": home / "venv"}))
    wheels = [each.name for each in metadata.distributions() if each.name.replace("_", "-").startswith("ros-")]
    wanted, linked = {*ON_THE_ROBOT, *wheels}, set()
    while missing := wanted - linked:
        linked |= missing
        wanted |= {required for name in missing for required in link_distribution(name, site)}
    for package in ("skill_marshal_core", "skill_marshal_ros"):
        shutil.copytree(ROOT / "src" / package, site / package)
    ros = [
        entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry and Path(entry) != ROOT / "src"
    ]
    system.python = str(home / "venv" / "bin" / "python")
    system.environment = {
        "PYTHONPATH": os.pathsep.join([str(site), *ros]),
        **udp_on_loopback(home, peers=32),
        **dict.fromkeys(("HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "SKILL_MARSHAL_CACHE"), str(home)),
    }


class Arm:
    """Stands for the hardware: it answers each command with the next observation."""

    def __init__(self, client):
        self.client, self.actions, self._latest = client, [], None
        self._observations = client.node.create_publisher(msg.Observation, "observation", qos.CONTROL)
        client.node.create_service(srv.ResetRobot, "reset", self._reset)
        client.follow(msg.Command, "command", qos.CONTROL, self._obey)
        client.node.create_timer(0.2, lambda: self._latest and self._observations.publish(self._latest))

    def _reset(self, request, reply):
        self.actions = []
        self._observe(request.episode, 0)
        return reply

    def _obey(self, command):
        if self._latest and (command.episode, command.step) == (self._latest.episode, self._latest.step):
            self._latest = None
            if not command.hold:
                self.actions.append(round(command.action[0], 3))
                self._observe(command.episode, command.step + 1)

    def _observe(self, episode, step):
        fields = {"names": ["d"], "sizes": [1], "values": [0.0], "goal": msg.Observation.ACHIEVED}
        self._latest = msg.Observation(episode=episode, step=step, **fields)
        self._observations.publish(self._latest)

    def work(self):
        """The generation of one episode, and the actions that it gave."""
        return self.client.execute("pair").generation, self.actions


@pytest.fixture
def robot(system, tmp_path_factory):
    with LocalSystem(tmp_path_factory.mktemp("robot")) as robot:
        robot.namespace, robot.domain_id = system.namespace, system.domain_id
        make_robot(robot)
        yield robot
    print(log := robot.log("scheduler"))
    assert "Traceback" not in log


def bulky(path):
    """An ECM that acts as the one at `path` does, in a file of 2 MB, which crosses in many datagrams."""

    def widen(tensors):
        tensors["layers.1.bias"], tensors["layers.1.weight"] = tensors["layers.0.bias"], np.zeros((12, 4096), "f4")
        tensors["layers.2.bias"], tensors["layers.2.weight"] = tensors["layers.1.bias"], tensors["layers.1.weight"]
        for number, (rows, columns) in enumerate([(128, 1), (4096, 128)]):
            tensors[f"layers.{number}.weight"] = np.ones((rows, columns), "f4")
            tensors[f"layers.{number}.bias"] = np.zeros(rows, "f4")

    return edited(path, widen)


def test_an_update_crosses_and_the_robot_restarts_with_the_other_side_down(
    system, robot, tmp_path_factory, monkeypatch
):
    script = (
        "import importlib.util, skill_marshal_ros.robot_bridge;"
        "print([name for name in ('mujoco', 'robosuite', 'torch', 'warp') if importlib.util.find_spec(name)])"
    )
    assert (
        subprocess.check_output([robot.python, "-c", script], env=os.environ | robot.environment, text=True) == "[]\n"
    )

    # The commands run at a third place, whose own library does not exist.
    monkeypatch.chdir(desk := tmp_path_factory.mktemp("desk"))
    monkeypatch.setenv("SKILL_MARSHAL_LIBRARY", str(desk / "library"))
    monkeypatch.setenv("ROS_DOMAIN_ID", str(system.domain_id))
    ros = ("--ros", system.namespace)

    def start_governors_side():
        system.start("governor", selector="naive", robot="external", tau=3)
        system.start("version_server")

    adopt_pair(system.library)
    robot.start("scheduler", boot_wait=0)
    start_governors_side()
    arm = Arm(system.client())
    arm.client.wait_for_generation(1)
    assert arm.work() == (1, [0, 0, 0, 0])

    arm.client.wait_for(lambda: arm.client.governor.generation, "governor")
    (desk / "new").write_bytes(constant(0.25))
    (desk / "new").write_bytes(bulky(desk / "new"))
    (desk / "pair.yaml").write_text(PAIR.replace("max_steps: 2", "max_steps: 3", 1))
    code, verdict = run("propose", "new", "--skill", "one", "--composition", "pair.yaml", "--wait", "--by", "ci", *ros)
    assert (code, verdict["verdict"], verdict["activated"]) == (0, "accept", False)
    assert run("approve", verdict["proposal_id"], "--by", "lead", *ros)[1]["generation"] == 2
    arm.client.wait_for_generation(2)
    updated = (2, [0.25, 0.25, 0.25, 0, 0])
    assert arm.work() == updated
    assert run("library", "pull", "ci", *ros)[1]["generation"] == 2
    code, checked = run("check", "new", "--skill", "two", "--library", "ci")
    assert (code, checked["generation"], checked["evidence"]["settings"]["tau"]) == (0, 2, 3)

    for node in ("governor", "version_server"):
        system.stop(node, signal.SIGKILL)
    away = system.library.rename(system.library.with_name("away"))
    assert arm.work() == updated
    assert robot.stop("scheduler") == 0
    robot.start("scheduler", boot_wait=0)
    eventually(lambda: "booted generation 2 from the cache" in robot.log("scheduler"))
    assert arm.work() == updated

    away.rename(system.library)
    start_governors_side()
    eventually(lambda: len(LocalLink(system.library).episodes(9).episodes) == 4)
    ran = run("history", *ros)[1]["releases"]
    assert [(each["proposed_by"], each["decided_by"], each["episodes"]) for each in ran] == [
        ("", "founder", {"success": 1}),
        ("ci", "lead", {"success": 3}),
    ]
    assert run("rollback", *ros)[1]["generation"] == 3
    arm.client.wait_for_generation(3)
    assert arm.work() == (3, [0, 0, 0, 0])
    assert run("status", *ros)[1]["governor"] is not None
    assert not robot.library.exists() and not (desk / "library").exists()
