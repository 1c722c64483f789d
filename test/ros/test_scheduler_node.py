"""The scheduler against a robot that the test moves by hand."""

import json
import queue
import signal
import time
from contextlib import closing

import numpy as np
import pytest
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rclpy.action import ActionClient
from skill_marshal import action, msg, srv

from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation.judge import judge
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
from skill_marshal_core.governance.adoption import shipped_release
from skill_marshal_core.governance.changes import Rollback
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.library.library import Library
from skill_marshal_core.robot.cache import ReleaseCache
from skill_marshal_core.robot.episode import Episode
from skill_marshal_ros import qos
from skill_marshal_ros.messages import read_episode, release_message
from skill_marshal_ros.release_loader import ReleaseLoader
from support import BETTER, FIRST, REACH, eventually, refusal, shipped_program

SIZES = {"d": 1, "t": 1, "angle": 1, "peg_quat": 4, "peg_to_hole": 3, "hole_quat": 4, "hole_pos": 3}
FAR = {name: np.full(size, 0.3) for name, size in SIZES.items()}
SEATED = {**FAR, "d": [0.0], "t": [0.0], "angle": [1.0]}


class Cell:
    """A library with no governor, the version server, the scheduler, and a robot with only the features in use."""

    def __init__(self, system, library):
        self.system, self.library = system, library
        self.writer = MonitoredWriter(library, Settings(selector="naive"))
        self.writer.execute(shipped_release("tester"))
        self.client, self.resets, self.commands, self.phases = system.client(), queue.Queue(), queue.Queue(), []
        node = self.client.node
        self.reply = srv.ResetRobot.Response()
        node.create_service(srv.ResetRobot, "reset", lambda request, _: self.resets.put(request.episode) or self.reply)
        self.client.follow(msg.Command, "command", qos.CONTROL, self.commands.put)
        self.observations = node.create_publisher(msg.Observation, "observation", qos.CONTROL)
        self.execute = ActionClient(node, action.ExecuteComposition, "scheduler/execute")

    def start(self, **parameters):
        self.system.start("version_server")
        self.system.start("scheduler", **{"observation_timeout": 300, **parameters})
        self.client.wait_for_generation(1)

    def update(self):
        case = self.writer.open_case(self.writer.propose(Offer([Candidate(REACH, str(BETTER))])).id)
        return self.writer.conclude(case, judge(case, Prober(None, "auto", None)))

    def send(self):
        assert self.execute.wait_for_server(120)
        goal = action.ExecuteComposition.Goal(composition="peg_in_hole")
        sent = self.client.request(
            lambda: self.execute.send_goal_async(goal, lambda m: self.phases.append(m.feedback.phase))
        )
        return self.client.result_of(sent)

    def begin(self):
        self.handle, self.episode, self.step = self.send(), self.resets.get(timeout=120), 0

    def observe(self, features=FAR, **fields):
        """The command that answers one observation."""
        values = np.concatenate(list(features.values())).tolist()
        sizes = [len(each) for each in features.values()]
        message = msg.Observation(
            episode=self.episode, step=self.step, names=list(features), sizes=sizes, values=values
        )
        for name, value in fields.items():
            setattr(message, name, value)
        for _ in range(240):
            self.observations.publish(message)
            try:
                while (command := self.commands.get(timeout=0.5)).episode != self.episode or command.step != self.step:
                    pass
            except queue.Empty:
                continue
            self.step += 1
            return command
        pytest.fail("the scheduler did not answer")

    def hold(self):
        while not (command := self.commands.get(timeout=120)).hold or command.episode != self.episode:
            pass
        return command.cause

    def result(self, handle=None):
        return self.client.result_of((handle or self.handle).get_result_async()).result


@pytest.fixture
def cell(system):
    with Library(system.library, writable=True) as library:
        yield Cell(system, library)


def action_of(file):
    return Episode(shipped_program(file)).answer(FAR, None).tolist()


def test_an_episode_keeps_its_release_and_the_next_gets_the_new_one(cell):
    cell.start()
    cell.begin()
    assert list(cell.observe().action) == action_of(FIRST)
    cell.update()
    cell.client.wait_for_generation(2)
    assert list(cell.observe().action) == action_of(FIRST) != action_of(BETTER)
    assert [cell.observe(SEATED).hold for _ in range(4)] == [False, False, False, True]
    result = cell.result()
    assert (result.generation, result.outcome, result.success, result.steps) == (1, "unknown", False, 5)
    assert eventually(lambda: len(cell.phases) == 4) and cell.phases == ["reach", "grasp", "lift", "place"]
    assert cell.resets.empty()
    cell.begin()
    assert list(cell.observe().action) == action_of(BETTER)


def test_every_fault_ends_in_a_hold_with_its_cause(cell):
    cell.start()
    assert "did you mean 'peg_in_hole'" in refusal(Code.UNKNOWN_COMPOSITION, cell.client.execute, "peg_in_hol")
    for arguments, cause in [
        ({"features": {**FAR, "d": [np.nan]}}, "'d' holds NaN"),
        ({"features": {**FAR, "d": [0.0, 0.0]}}, "'d' has 2 values"),
        ({"features": {"d": [0.0]}}, "lacks the feature 'angle'"),
        ({"sizes": [1]}, "7 names, 1 sizes"),
    ]:
        cell.begin()
        command = cell.observe(**arguments)
        assert command.hold and cause in command.cause and not command.action
        assert (cell.result().code, cell.result().message) == (Code.ABORTED, command.cause)

    cell.begin()
    cell.observe()
    cell.handle.cancel_goal_async()
    assert "cancelled" in cell.hold() and cell.result().code == Code.CANCELLED

    cell.begin()
    cell.observe()
    queued = cell.send()
    cell.observations.publish(msg.Observation(episode=cell.episode, step=1, fault="e-stop"))
    assert "e-stop" in cell.hold() and "episode before it was aborted" in cell.result(queued).message

    # A robot at one step a second asks for this time-out, as the bridge does.
    cell.reply = srv.ResetRobot.Response(details_json='{"observation_timeout": 1.5}')
    cell.begin()
    cell.observe()
    silent_since = time.monotonic()
    assert cell.hold() == "no observation came for 1.5 s" and time.monotonic() - silent_since < 2
    cell.reply = srv.ResetRobot.Response()

    cell.update()
    cell.client.wait_for_generation(2)
    cell.begin()
    cell.writer.execute(Rollback(abort_episode=True))
    assert "generation 2 was rolled back" in cell.hold()

    cell.begin()
    assert list(cell.observe().action) == action_of(FIRST)
    assert cell.system.stop("scheduler", signal.SIGTERM) == 0 and "shutting down" in cell.hold()


def test_a_silent_robot_is_told_to_hold_and_an_inactive_scheduler_takes_no_goals(cell):
    cell.start(observation_timeout=0.5, autostart=False)
    refusal(Code.WRONG_STATE, cell.client.execute, "peg_in_hole")
    change = cell.client.node.create_client(ChangeState, "scheduler/change_state")
    assert change.wait_for_service(120)
    for step in (Transition.TRANSITION_CONFIGURE, Transition.TRANSITION_ACTIVATE):
        assert cell.client.result_of(change.call_async(ChangeState.Request(transition=Transition(id=step)))).success
    for invalid in (Transition(id=Transition.TRANSITION_ACTIVATE), Transition(id=200), Transition(label="cleanup")):
        assert not cell.client.result_of(change.call_async(ChangeState.Request(transition=invalid))).success
    assert "transition cleanup is refused in the state active" in cell.system.log("scheduler")
    cell.begin()
    assert cell.hold() == "no observation came for 0.5 s"


def test_a_wrong_rate_is_a_warning_and_is_recorded_unless_the_robot_is_in_lockstep(cell):
    def slow_episode():
        cell.begin()
        for _ in range(5):
            cell.observe(SEATED)
            time.sleep(0.1)
        rate = json.loads(cell.result().details_json)["rate"]
        return rate, cell.system.log("scheduler").count("probed at their task's 20 Hz")

    cell.start()
    rate, warnings = slow_episode()
    assert 0 < rate <= 10 and warnings == 1
    cell.reply = srv.ResetRobot.Response(details_json='{"lockstep": true}')
    assert slow_episode() == (None, 1)
    cell.client.wait_for(lambda: len(cell.client.episodes) == 2, "episodes")
    for message in cell.client.episodes.values():
        cell.writer.add_episode(read_episode(message))
    assert [each.rate for each in cell.library.ledger.episodes()] == [rate, None]
    message.details_json = ""
    assert read_episode(message).rate is None


def test_a_failed_load_keeps_the_old_release_and_a_restart_needs_no_server(cell):
    cell.start()
    cell.system.stop("version_server")
    (cell.library.objects.folder / cell.update().ecms[REACH].id).write_bytes(b"rot")
    cell.system.start("version_server")
    cell.client.wait_for(lambda: "is damaged" in cell.client.scheduler.load_error, "complaint")
    cell.begin()
    assert list(cell.observe().action) == action_of(FIRST)

    cell.library.objects.put(BETTER.read_bytes())
    cell.client.wait_for(
        lambda: (cell.client.scheduler.generation, cell.client.scheduler.load_error) == (2, ""), "load"
    )
    cell.system.stop("version_server")
    cell.system.stop("scheduler", signal.SIGKILL)
    cell.system.start("scheduler", boot_wait=0)
    eventually(lambda: "booted generation 2 from the cache" in cell.system.log("scheduler"))


def test_a_robot_that_cannot_write_boots_the_live_release_from_its_cache_and_reports_no_error(cell, monkeypatch):
    cache, seen = ReleaseCache(cell.system.folder / "robot"), []
    cache.install(cell.library.active(), cell.library.objects.get)
    monkeypatch.setattr(cache, "install", lambda *_: seen.append("refused") or 1 / 0)
    publisher = cell.client.node.create_publisher(msg.Release, "version_server/release", qos.LATCHED)
    publisher.publish(release_message(cell.library.active()))
    with closing(ReleaseLoader(cell.client.node, cache, boot_wait=300)) as loader:
        eventually(lambda: loader.deployment and not loader.error)
    assert seen == ["refused"]


def test_an_unreadable_release_at_boot_does_not_keep_the_cache_from_booting(cell):
    cache = ReleaseCache(cell.system.folder / "robot")
    cache.install(cell.library.active(), cell.library.objects.get)
    publisher = cell.client.node.create_publisher(msg.Release, "version_server/release", qos.LATCHED)
    publisher.publish(msg.Release(generation=2, details_json="{"))
    with closing(ReleaseLoader(cell.client.node, cache, boot_wait=2)) as loader:
        eventually(lambda: loader.deployment and loader.error)
    assert (loader.deployment.release.generation, loader.error) == (1, "generation 2 came with no readable record")
