"""Large, slow and pinning skills in the robot's cache."""

import os
import signal
import time

import numpy as np
import pytest

from camera_skills import camera_file, camera_task
from graphs import graph_file
from large_skills import padded, pinning
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.ecm.format import parse_ecm
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.fleet.uptake import probed_with, reported_state
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.transfer import Source
from skill_marshal_core.policies.graph_run import GraphPlanner
from skill_marshal_core.policies.surroundings import Surroundings
from skill_marshal_core.robot import timing
from skill_marshal_core.robot.cache import ReleaseCache
from skill_marshal_core.robot.deployment import Terms
from skill_marshal_core.robot.hosting import host
from skill_marshal_core.schema import digest
from skill_marshal_core.tasks.spec import load_task
from small import adopt_pair, constant
from support import BETTER, edited, eventually, refusal

SMALL_GRAPH = graph_file("<int64[2] all = {1, 12}> {action = Expand(obs, all)}", action_size=12)


class Robot:
    """A cache that holds a first release, beside the library's files."""

    def __init__(self, folder):
        adopt_pair(folder / "library")
        self.cache, self.files = ReleaseCache(folder / "robot"), ObjectStore(folder / "robot" / "objects")
        with Library(folder / "library") as library:
            self.objects, self.release = library.objects, library.active()
        self.deployment = self.cache.install(self.release, self.objects.get)

    def take(self, content, skill="one", origin="update", fetch=None, **terms):
        ecm = self.release.ecms[skill].model_copy(update={"id": self.objects.put(content)})
        release = self.release.followed_by({skill: ecm}, {}, origin=origin)
        self.deployment = self.cache.install(release, fetch or Source(self.objects.piece), Terms(**terms))
        self.release = release
        return self.deployment.programs["pair"].ecms[skill]


@pytest.fixture
def robot(tmp_path):
    return Robot(tmp_path)


def actions_of(task, ecm):
    rng, actions = np.random.default_rng(0), np.zeros((9, 2, task.action_size))
    look = lambda name, rows: rng.integers(256, size=(len(rows), *task.images[name].shape), dtype=np.uint8)  # noqa: E731
    run = Program(atomic(task), {"atomic": ecm}).policies["atomic"].start(Surroundings(np.arange(2), np.zeros(2), look))
    for step in actions:
        run.act(rng.normal(size=(2, task.layout.width)) / 10, np.ones(2, bool), step)
    return actions


@pytest.mark.parametrize("kind", ["plain", "graph"])
def test_a_hosted_network_gives_the_same_bits_and_its_process_is_replaced_and_ended(tmp_path, kind):
    task = load_task("peg_in_hole") if kind == "plain" else camera_task(size=(16, 16))
    content = edited(BETTER) if kind == "plain" else camera_file(task, chunk=3, frames=2, flip=True)
    hosted = host(tmp_path, ObjectStore(tmp_path).put(content), lambda: None)
    expected = actions_of(task, parse_ecm(content))
    assert expected.std() > 0.1 and actions_of(task, hosted).tobytes() == expected.tobytes()
    if kind == "graph":
        os.kill(hosted.planner.pid, signal.SIGKILL)
        assert "stopped the process" in refusal(Code.UNAVAILABLE, actions_of, task, hosted)
        hosted.planner.verify()
        assert actions_of(task, hosted).tobytes() == expected.tobytes()
    else:
        pid = hosted.planner.pid
        del hosted
        eventually(lambda: not os.path.exists(f"/proc/{pid}"), 60)  # noqa: PTH110


def test_a_large_skill_is_loaded_once_and_a_load_can_be_broken_off(robot):
    large, calls = robot.take(padded(0.25, 2 << 20)), iter(range(3))
    assert not large.layers and robot.take(constant(0.5), "two")
    assert robot.deployment.programs["pair"].ecms["one"] is large

    def checkpoint():
        if next(calls, None) is None:
            raise MarshalError(Code.CANCELLED, "a newer release has come")

    refusal(Code.CANCELLED, robot.take, padded(0.75, 2 << 20), checkpoint=checkpoint)
    assert robot.cache.restore().release == robot.release


def test_pinned_files_are_fetched_mended_kept_for_a_rollback_and_then_dropped(robot, tmp_path):
    weights = [bytes([number]) * (2 << 20) for number in range(3)]
    skills = [pinning(tmp_path / "skill", {"model": each}).read_bytes() for each in weights]
    assert f"holds no file with id {digest(weights[0])}" in refusal(Code.NOT_FOUND, robot.take, skills[0])
    for each in weights:
        robot.objects.put(each)
    path = robot.take(skills[0]).file("model")
    path.write_bytes(b"damaged")
    assert "needs its file 'model'" in refusal(Code.LIBRARY_DAMAGED, ReleaseCache(tmp_path / "robot").restore)
    robot.take(constant(0.5), "two")
    assert path.read_bytes() == weights[0]
    robot.take(skills[1])
    robot.take(skills[0], origin="rollback", fetch=lambda _: pytest.fail("it was fetched again"))
    robot.take(skills[2])
    assert [robot.files.has(digest(each)) for each in weights] == [True, False, True]


@pytest.fixture
def takes(monkeypatch):
    """Has each timed step take the next of some seconds, and the last of them from then on."""

    def set_times(*seconds):
        left = list(seconds)
        monkeypatch.setattr(timing, "time_step", lambda *_: left.pop(0) if left[1:] else left[0])

    return set_times


def test_a_slow_policy_is_refused_unless_it_is_a_rollback_or_already_runs(robot, takes):
    first = robot.release
    takes(0.06)
    message = refusal(Code.UNAVAILABLE, robot.take, constant(0.1))
    assert "'one' is too slow" in message and "60 ms" in message and "25 ms" in message
    assert robot.cache.restore().release == first
    assert "too slow" in refusal(Code.UNAVAILABLE, robot.take, constant(0.1), origin="rollback")
    robot.take(constant(0.15), origin="rollback")
    robot.take(constant(0.15))
    robot.take(constant(0.2), timed=False)
    takes(9, 0.04)
    robot.take(constant(0.3), deadline=9)
    assert "is 30 ms" in refusal(Code.UNAVAILABLE, robot.take, constant(0.4), deadline=0.03)


def test_a_camera_policy_is_timed_as_it_plans_and_a_delay_gives_it_longer(monkeypatch):
    task, plan = camera_task(size=(16, 16)), GraphPlanner.plan
    programs = [
        Program(atomic(task), {"atomic": parse_ecm(camera_file(task, chunk=8, delay=each))}) for each in (None, 4)
    ]
    now = [0.0]

    def slowly(planner, queries):
        now[0] += 0.2 * all(each.images for each in queries)
        return plan(planner, queries)

    monkeypatch.setattr(GraphPlanner, "plan", slowly)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    at_once, delayed = (timing.why_too_slow(each, "atomic", None, lambda: None) for each in programs)
    assert "takes 200 ms" in at_once and not delayed


def test_a_skill_that_fails_its_check_is_not_taken_but_a_rollback_to_it_is(robot, monkeypatch):
    def fail(_):
        raise MarshalError(Code.BAD_WEIGHTS, "its weights have changed")

    monkeypatch.setattr(GraphPlanner, "verify", fail)
    assert "'one' cannot run here: its weights" in refusal(Code.BAD_WEIGHTS, robot.take, SMALL_GRAPH)
    robot.take(SMALL_GRAPH, origin="rollback")


def test_a_robot_says_which_versions_are_not_those_of_the_evidence(robot, tmp_path, monkeypatch):
    from skill_marshal_core.evaluation.judge import judge
    from skill_marshal_core.evaluation.probes import Prober
    from skill_marshal_core.evaluation.settings import Settings
    from skill_marshal_core.governance.intake import Candidate, Offer
    from skill_marshal_core.governance.writer import LibraryWriter

    with Library(tmp_path / "library", writable=True) as library:
        writer, skill = LibraryWriter(library, Settings(selector="naive")), pinning(tmp_path / "skill", {"a": b"a"})
        case = writer.open_case(writer.propose(Offer([Candidate("one", str(skill))])).id)
        judgement = judge(case, Prober(None, "auto", None))
        evidence = judgement.evidence.model_copy(update={"software": {"torch": "2.9", "lerobot": "0.7"}})
        writer.conclude(case, judgement.model_copy(update={"evidence": evidence}))
        probed = probed_with(library.ledger, digest(skill.read_bytes()))
    monkeypatch.setattr(GraphPlanner, "software", lambda _: {"torch": "2.8", "lerobot": "0.7"})
    robot.take(SMALL_GRAPH)
    assert robot.deployment.differences({"one": probed}) == ["'one' runs on torch 2.8 here, and was probed on 2.9"]


def test_an_earlier_robots_refusal_is_explained():
    error = "generation 2 cannot be loaded: ValidationError: task.cameras\n  Extra inputs are not permitted"
    assert "too old for this release" in str(reported_state(1, error, {}.get))
    assert reported_state(1, error, {"ecm_format": 4}.get).load_error == error
