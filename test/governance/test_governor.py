"""The queue and the worker process."""

import os
import signal

import pytest

from skill_marshal_core.api.connection import submit
from skill_marshal_core.api.governor import Governor
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.evaluation.worker import Worker
from skill_marshal_core.governance.changes import Pause, Rollback
from skill_marshal_core.governance.intake import Candidate, Offer
from support import BETTER, REACH, WORSE, eventually, near_first, refusal

pytestmark = pytest.mark.usefixtures("seeded_streams")


@pytest.fixture
def start(tmp_path):
    # Deeper than a socket's address may be long.
    folder, running = tmp_path / ("deep" * 30), []

    def make(**settings):
        if running:
            running.pop().close()
        published = []
        running.append(Governor(folder, Settings(episodes=4, **settings), published.append))
        return running[0], published

    yield make
    running.pop().close()


def propose(governor, file, **fields):
    return governor.propose(Offer([Candidate(REACH, str(file))], **fields)).id


def verdict(published, proposal_id):
    return eventually(lambda: next((each for each in published if each.proposal_id == proposal_id), None))


def wait_until_probing(governor):
    eventually(lambda: governor.progress.stage == "certified test")


def test_a_restart_keeps_the_queue_and_the_stream_and_a_killed_worker_costs_no_attempt(start):
    governor, _ = start()
    first, second = propose(governor, WORSE), propose(governor, BETTER)
    wait_until_probing(governor)
    stream = governor.library.ledger.proposal(first).stream

    governor, published = start()
    eventually(lambda: (now := governor.progress).proposal_id == second and now.stage == "certified test")
    os.kill(governor.worker.pid, signal.SIGKILL)
    assert (verdict(published, first).verdict, verdict(published, first).evidence["stream"]) == ("reject", stream)
    assert (verdict(published, second).verdict, verdict(published, second).evidence["attempt"]) == ("accept", 2)
    assert [each.kind for each in published] == ["adoption", "verdict", "verdict"]


def test_a_worker_that_keeps_dying_is_an_error_and_never_a_verdict_on_the_skill(start):
    governor, published = start()
    proposal_id, killed = propose(governor, BETTER), set()

    def kill_each_worker():
        if governor.progress.proposal_id and (pid := governor.worker.pid) and pid not in killed:
            killed.add(pid)
            os.kill(pid, signal.SIGKILL)
        return len(published) > 1

    eventually(kill_each_worker)
    decision = verdict(published, proposal_id)
    assert (decision.verdict, decision.reason, decision.generation) == ("error", "the probe worker died 3 times", 1)


def test_a_probe_that_outlasts_its_limit_is_an_error(start):
    governor, published = start(probe_timeout=1, tau=0)
    decision = verdict(published, propose(governor, near_first(governor.library.folder.parent)))
    assert (decision.verdict, decision.evidence["code"], decision.generation) == ("error", Code.PROBE_FAILED, 1)


def test_a_cancel_stops_the_probe_and_the_queue_goes_on(start):
    governor, published = start(tau=0, allowed_selectors=("certified", "naive"))
    endless, queued, last = (
        propose(governor, near_first(governor.library.folder.parent)),
        propose(governor, WORSE),
        propose(governor, BETTER, selector="naive"),
    )
    wait_until_probing(governor)
    governor.cancel(queued)
    governor.cancel(endless)
    verdicts = [verdict(published, each).verdict for each in (endless, queued, last)]
    assert verdicts == ["cancelled", "cancelled", "accept"]


def test_a_warm_up_that_fails_in_any_way_leaves_the_queue_running(start, monkeypatch, caplog):
    monkeypatch.setattr(Worker, "warm_up", lambda *_: 1 / 0)
    governor, published = start(selector="naive")
    eventually(lambda: "could not warm up: division by zero" in caplog.text)
    assert verdict(published, propose(governor, BETTER)).verdict == "accept"


def test_a_command_goes_through_the_running_governor(start):
    governor, published = start()
    decision = submit(governor.library.folder, Pause(paused=True, actor="lead"))
    assert published[-1] == decision
    assert "no release before it" in refusal(Code.UNKNOWN_GENERATION, submit, governor.library.folder, Rollback())


def test_only_a_simulated_robot_gets_the_shipped_release(start):
    governor, published = start(robot="external")
    refusal(Code.EMPTY_LIBRARY, propose, governor, BETTER)
    assert published == []
