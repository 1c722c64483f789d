"""Real schedulers in namespaces of their own, on one governor. Their arms succeed unless an action is too large."""

import json
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from skill_marshal import msg, srv

from command_line import run
from skill_marshal_core.api.connection import LocalLink
from skill_marshal_core.errors import Code
from skill_marshal_ros import qos
from skill_marshal_ros.light_arm import LightArm
from small import adopt_pair, constant
from support import eventually, refusal

GOOD, HARMFUL, RECKLESS = 0.25, 0.5, 0.75
ROOT = Path(__file__).parents[2]


def judge(actions):
    first = actions[0][0] if actions else 0
    if first == RECKLESS:
        return {"fault": "the hand is outside its box"}
    return {"goal": msg.Observation.NOT_ACHIEVED if first == HARMFUL else msg.Observation.ACHIEVED}


class Robot:
    def __init__(self, system, name, **parameters):
        self.node = f"{name}/scheduler".lstrip("/")
        system.start(self.node, observation_timeout=300, **parameters)
        self.client = system.client(robot=name)
        self.arm = LightArm(self.client.node, {"d": 1}, judge)

    def work(self):
        """The first action of one episode, which tells its release."""
        self.result = self.client.execute("pair")
        return self.arm.actions[0][0]

    def wait_for(self, generation):
        self.client.wait_for(lambda: self.client.scheduler.generation == generation, "release")

    def wait_for_trial(self, trial):
        eventually(lambda: trial in self.client.scheduler.details_json)


class Fleet:
    def __init__(self, system, monkeypatch):
        monkeypatch.setenv("ROS_DOMAIN_ID", str(system.domain_id))
        adopt_pair(system.library)
        self.system, self.link, self.client, self.health = system, LocalLink(system.library), system.client(), {}
        self.client.follow(
            DiagnosticArray, "/diagnostics", qos.CONTROL, lambda m: self.health.update({s.name: s for s in m.status})
        )

    def start(self, *names, **settings):
        self.system.start("governor", selector="naive", **settings)
        self.system.start("version_server")
        robots = [Robot(self.system, name) for name in names]
        eventually(lambda: sum(each.in_touch and each.generation for each in self.status.robots) == len(names))
        return robots

    @property
    def status(self):
        return self.link.overview().status

    def shown(self, node):
        return self.health.get(f"{self.system.namespace}/{node}", DiagnosticStatus())

    def accept(self, action):
        reply = self.client.call(srv.ProposeUpdate, "governor/propose_update", skill="one", data=constant(action))
        return self.client.verdict(reply.proposal_id).proposal_id

    def run(self, *arguments):
        code, answer = run(*arguments, "--ros", self.system.namespace)
        assert code == 0, answer
        return answer

    def ending(self, trial):
        found = [each for each in list(self.client.decisions.values()) if each.proposal_id == trial]
        return next((each for each in found if each.kind == "trial_verdict"), None)


@pytest.fixture
def fleet(system, monkeypatch):
    return Fleet(system, monkeypatch)


def test_a_trial_on_the_listed_robots_stops_one_update_and_promotes_another_to_all(fleet):
    *listed, other = fleet.start("a", "b", "c", rollout="trial", trial_robots=["a", "b"], trial_tau=40)
    episodes = 0
    for action, verdict in ((HARMFUL, "reject"), (GOOD, "accept")):
        trial = fleet.accept(action)
        for robot in listed:
            robot.wait_for_trial(trial)
        assert (fleet.status.generation, other.work()) == (1, 0)
        seen = {robot: [] for robot in listed}
        while not fleet.ending(trial):
            for robot in listed:
                seen[robot].append(robot.work())
        episodes += 1 + sum(map(len, seen.values()))
        assert all(set(each) == {0, action} for each in seen.values())
        assert fleet.ending(trial).verdict == verdict and fleet.ending(trial).candidate_rate == (verdict == "accept")
    other.wait_for(2)
    assert other.work() == GOOD and len(fleet.status.quarantine) == 1
    eventually(lambda: len(fleet.link.episodes(999).episodes) == episodes + 1)
    assert {each.robot for each in fleet.link.episodes(999).episodes} == set("abc")
    assert [each["state"] for each in fleet.run("history")["trials"]] == ["closed", "activated"]
    eventually(lambda: any(v.key == "robot c" and "generation 2" in v.value for v in fleet.shown("governor").values))


def test_untold_outcomes_a_safety_hold_a_lost_governor_and_a_rollback_in_a_trial(fleet):
    (robot,) = fleet.start("a", rollout="trial", trial_tau=0)
    robot.wait_for_trial(trial := fleet.accept(RECKLESS))
    robot.arm.judge, seen = lambda _: {"goal": msg.Observation.UNKNOWN}, set()
    while len(seen) < 2:
        action, details = robot.work(), json.loads(robot.result.details_json)
        if details["trial"]:
            seen.add(action)
            assert robot.result.generation == 1 and "candidate" not in str(robot.client.episodes)
            eventually(lambda: fleet.run("outcome")["episodes"])
            assert "counts as a success" in fleet.run("outcome", details["episode"], "success")["reason"]
    assert fleet.status.trials[0].tests[0].known == 1

    robot.arm.judge = judge
    assert "outside its box" in refusal(Code.ABORTED, lambda: [robot.work() for _ in range(50)])
    assert {robot.work() for _ in range(4)} == {0}
    eventually(lambda: fleet.status.to_review == [trial] and "waits for a person" in fleet.shown("governor").message)
    assert fleet.run("approve", trial)["kind"] == "trial_extension"
    assert fleet.run("extend", trial, "--robots", "a")["kind"] == "trial_extension"
    robot.wait_for_trial(trial)

    fleet.system.stop("governor", signal.SIGKILL)
    assert {robot.work() for _ in range(6)} == {0}
    assert trial in run("rollback")[1]["reason"]
    robot.wait_for(2)
    eventually(lambda: trial not in robot.client.scheduler.details_json)


def test_a_pin_holds_offline_and_gives_way_to_a_rollback(fleet):
    pinned, free = fleet.start("a", "b")
    for action in (0.125, GOOD):
        fleet.accept(action)
    fleet.run("pin", "a", 2)
    pinned.wait_for(2)
    free.wait_for(3)
    assert (pinned.work(), free.work()) == (0.125, GOOD)
    assert "a stays pinned to generation 2" in fleet.run("rollback", "--abort")["robot"]["detail"]
    assert pinned.work() == 0.125 and pinned.result.generation == 2

    fleet.system.stop("version_server")
    fleet.system.stop(pinned.node)
    fleet.system.start(pinned.node, boot_wait=0)
    eventually(lambda: "booted generation 2 from the cache" in fleet.system.log(pinned.node))
    fleet.system.start("version_server")
    fleet.run("rollback")
    pinned.wait_for(5)
    assert pinned.work() == 0 and fleet.status.robots[0].pinned is None


def test_a_robot_that_was_cut_off_starts_no_episode_on_what_was_rolled_back(fleet):
    (robot,) = fleet.start("a")
    fleet.accept(GOOD)
    robot.wait_for(2)
    assert robot.work() == GOOD
    fleet.system.stop("version_server")
    fleet.system.processes[robot.node].send_signal(signal.SIGSTOP)
    eventually(lambda: not fleet.status.robots[0].in_touch)
    assert run("rollback")[1]["robot"]["taken"] is None
    threading.Timer(0.5, fleet.system.processes[robot.node].send_signal, [signal.SIGCONT]).start()
    fleet.system.start("version_server")
    assert robot.work() == 0 and robot.result.generation == 3


def test_a_restart_with_no_server_forgets_neither_a_rollback_nor_a_pin(fleet):
    free, pinned = fleet.start("a", "b")
    fleet.run("pin", "b")
    fleet.accept(GOOD)
    free.wait_for(2)
    fleet.system.stop("version_server")
    run("rollback")
    eventually((fleet.system.folder / "a/robot/rolled_back.json").exists)
    for robot in (free, pinned):
        fleet.system.stop(robot.node)
        fleet.system.start(robot.node, boot_wait=3, observation_timeout=300)
    eventually(lambda: "cannot be used: generation 2 was rolled back" in fleet.system.log(free.node))
    eventually(lambda: "booted generation 1" in fleet.system.log(pinned.node))
    assert pinned.work() == 0
    fleet.system.start("version_server")
    free.wait_for(3)
    assert free.work() == 0 and (fleet.system.folder / "a/robot/release.json").exists()


def test_a_robot_with_no_server_or_anothers_id_says_so(fleet):
    fleet.start("a")
    fleet.system.start("twin/scheduler", robot_id="a")
    fleet.system.start("astray/scheduler", fleet="")
    for node, words in {
        "astray/scheduler": "no version server is found",
        "twin/scheduler": "another robot has the id 'a'",
        "a/scheduler": "another robot has the id 'a'",
        "governor": "has the id a",
    }.items():
        eventually(lambda: words in fleet.shown(node).message and fleet.shown(node).level == DiagnosticStatus.ERROR)  # noqa: B023
        assert "[ERROR]" in fleet.system.log(node)
    fleet.system.stop("twin/scheduler")
    eventually(lambda: fleet.shown("governor").level == DiagnosticStatus.OK)


def test_a_released_scheduler_follows_the_new_governor_and_is_never_given_a_trial(fleet, tmp_path):
    archive = subprocess.run(["git", "-C", ROOT, "archive", "91626c5", "src"], capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the first release's commit")
    subprocess.run(["tar", "-xC", tmp_path], input=archive.stdout, check=True)
    (new,) = fleet.start("a", rollout="trial", trial_tau=90)
    fleet.system.environment = {"PYTHONPATH": os.pathsep.join([str(tmp_path / "src"), os.environ["PYTHONPATH"]])}
    old = Robot(fleet.system, "")
    old.wait_for(1)
    new.wait_for_trial(trial := fleet.accept(GOOD))
    assert {old.work() for _ in range(6)} == {0}
    name = fleet.system.namespace.strip("/")
    eventually(lambda: any((each.id, each.outcomes) == (name, 6) for each in fleet.status.robots))
    assert "too old for a trial" in fleet.status.robots[1].warning and fleet.status.trials[0].tests[0].pairs == 0
    while not fleet.ending(trial):
        new.work()
    old.wait_for(2)
    assert old.work() == GOOD
