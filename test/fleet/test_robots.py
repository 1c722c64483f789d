"""The roster and pins."""

import time

from command_line import printed, run
from plant import BAD
from skill_marshal_core.errors import Code
from skill_marshal_core.fleet import roster
from skill_marshal_core.fleet.check_in import RobotState
from skill_marshal_core.governance.changes import Pin, Review, Rollback
from skill_marshal_core.library.records import EpisodeRecord
from support import refusal


def go_live(plant, skill="own"):
    plant.execute(Review(proposal_id=plant.accept(skill), approve=True, force=True, actor="lead", reason="at once"))


def robots(plant):
    return {each.id: each for each in plant.status.robots}


def test_status_says_what_each_robot_runs_how_it_does_and_why_it_lags(plant, monkeypatch):
    assert run("status")[1]["robots"] == []
    for outcome in ["failure"] * 5 + ["success"] * 99 + ["unknown"]:
        plant.end("", None, outcome)
    go_live(plant)
    plant.report("a")
    plant.report("b", generation=1, load_error="the disk is full")
    before = time.time() - 60
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: before)
        plant.report("c", generation=1)
    assert [(each.generation, each.rate, each.in_touch, each.lag) for each in plant.status.robots] == [
        (2, 0.99, True, ""), (1, None, True, "the disk is full"), (1, None, False, "it is out of touch"),
    ]  # fmt: skip
    plant.desk.save_roster()
    assert [(each["id"], each["in_touch"]) for each in run("status")[1]["robots"]] == [(each, False) for each in "abc"]
    assert "robot a: generation 2; 99% of its last 100; last heard 20" in printed("status")[1]


def test_an_episode_that_is_sent_twice_counts_once_and_one_of_another_library_is_refused_for_good(plant):
    episode = EpisodeRecord(
        generation=1, release_id=plant.ledger.live().decision_id, composition="job", outcome="success"
    )
    assert [plant.report(episode=episode).settled for _ in range(2)] == [episode.id] * 2
    foreign = plant.report(episode=episode.model_copy(update={"id": "x", "release_id": "elsewhere"}))
    assert (foreign.settled, robots(plant)["a"].outcomes) == ("x", 1) and "another library" in foreign.refusal


def test_a_restart_is_no_second_robot_but_a_session_that_comes_back_is(plant):
    trial = plant.accept()
    assert not any(plant.report(session=each).shares_id for each in ("one", "one", "two", "two"))
    assert plant.report(session="one").shares_id and plant.ask(trial, session="two") is None
    assert "SAME ID" in robots(plant)["a"].warning


def test_a_robot_that_is_gone_for_a_week_is_forgotten_unless_it_is_pinned(plant, monkeypatch):
    for robot in "ab":
        plant.report(robot)
    plant.desk.save_roster()
    plant.execute(Pin(robot="b"))
    monkeypatch.setattr(roster, "_FORGET_SECONDS", -1)
    plant.desk.save_roster()
    assert list(robots(plant)) == list(plant.ledger.facts("robots")) == ["b"]


def test_a_pin_is_a_decision_that_keeps_a_robot_out_of_updates_and_trials(plant):
    plant.report("a")
    plant.desk.save_roster()
    assert plant.execute(Pin(robot="a", actor="lead")).kind == "pin" and plant.published[-1][1].pins == {}
    go_live(plant)
    trial = plant.accept()
    assert plant.plan.pins == {"a": plant.ledger.release(1)} and plant.ask(trial, generation=1) is None
    assert (robots(plant)["a"].pinned, robots(plant)["a"].lag) == (1, "it is pinned to generation 1")
    assert plant.execute(Pin(robot="a", pinned=False)).kind == "unpin" and plant.ask(trial)


def test_quarantine_overrides_a_pin_and_no_other(plant):
    for skill in ("own", "other"):
        go_live(plant, skill)
    for robot, generation in (("a", 1), ("b", 2), ("c", 3)):
        plant.report(robot)
        plant.desk.save_roster()
        plant.execute(Pin(robot=robot, generation=generation))
    assert "pins that end: c" in plant.execute(Rollback()).reason
    unpin, in_force = plant.published[-1]
    assert (unpin.kind, unpin.evidence, list(in_force.pins)) == ("unpin", {"robot": "c"}, ["a", "b"])
    refusal(Code.QUARANTINED, plant.execute, Pin(robot="a", generation=3))
    go_live(plant)
    plant.work(plant.accept(version=1), BAD, robot="c")
    assert list(plant.plan.pins) == ["a"]


def test_a_pin_that_could_not_hold_is_refused(plant):
    plant.report("left")
    plant.desk.roster.hear_earlier_release("old", RobotState(generation=1))
    plant.desk.save_roster()
    assert "did you mean 'left'" in refusal(Code.NOT_FOUND, plant.execute, Pin(robot="lefft"))
    assert "too old" in refusal(Code.WRONG_STATE, plant.execute, Pin(robot="old"))
    refusal(Code.UNKNOWN_GENERATION, plant.execute, Pin(robot="left", generation=9))
    refusal(Code.NOT_FOUND, plant.execute, Pin(robot="left", pinned=False))


def test_with_no_governor_a_pin_is_in_force_at_once(plant):
    plant.report("a")
    plant.desk.save_roster()
    plant.library.close()
    assert run("pin", "a")[0] == 0 and run("status")[1]["robots"][0]["pinned"] == 1
    assert run("unpin", "a")[0] == 0 and run("status")[1]["robots"][0]["pinned"] is None
