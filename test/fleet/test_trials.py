"""The rules of a trial, from the governor's side."""

import json
import time

import numpy as np
import pytest

from command_line import printed, run
from plant import BAD, GOOD, SAME, Plant, composition
from skill_marshal_core.api.connection import LocalLink
from skill_marshal_core.bench import trials
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation.settings import Settings, changed
from skill_marshal_core.fleet import pairing
from skill_marshal_core.governance.changes import (
    Adopt,
    Extend,
    ExtendTrial,
    Pardon,
    Pause,
    Retire,
    Review,
    Rollback,
    SupplyOutcome,
)
from skill_marshal_core.library.inspection import inspect
from skill_marshal_core.library.pairs import find_turns
from support import refusal

UNTOLD = dict.fromkeys((0, 1), "unknown")


def approve(trial, **fields):
    return Review(proposal_id=trial, approve=True, actor="lead", **fields)


def test_a_good_update_stays_off_the_live_release_until_its_trial_promotes_it(plant):
    trial = plant.accept()
    assert (plant.status.generation, plant.status.ecms["own"].label, plant.state(trial)) == (1, "0", "on_trial")
    permits = plant.work(trial, GOOD)
    assert all(one.is_candidate != other.is_candidate for one, other in zip(permits[::2], permits[1::2], strict=False))
    assert (plant.status.generation, plant.status.ecms["own"].label, plant.plan.trials) == (2, "1", ())
    assert plant.kinds(trial) == [("verdict", "accept"), ("trial_start", ""), ("trial_verdict", "accept")]
    assert [each.activated for each, _ in plant.published if each.proposal_id] == [False, False, True]
    assert inspect(plant.library).faults == []


def test_a_trial_is_offered_only_once_its_start_is_published(plant):
    plant.accept()
    assert plant.plan.trials and not any(plan.trials for _, plan in plant.published)


def test_a_harmful_update_is_stopped_and_quarantined_with_the_monitor_off(plant):
    plant.restart(monitor=False)
    trial, twin = plant.accept(version=7), plant.accept(version=7)
    plant.work(trial, BAD)
    assert plant.kinds(trial)[-1] == ("trial_verdict", "reject") and plant.kinds(twin)[-1] == ("lapse", "")
    assert (plant.status.generation, list(plant.status.quarantine.values())) == (1, ["'7' of own"])
    refusal(Code.QUARANTINED, plant.accept, version=7)


def test_an_edit_is_tried_and_quarantined_too(plant):
    trial = plant.accept(edit=composition("job", steps=3))
    assert plant.plan.trials[0].applied_to(plant.ledger.live()).compositions["job"] == composition("job", steps=3).id
    plant.work(trial, BAD)
    refusal(Code.QUARANTINED, plant.accept, edit=composition("job", steps=3))


def test_the_coin_is_fair():
    assert 850 < sum(pairing.toss() for _ in range(2000)) < 1150


def test_pairs_are_numbered_across_robots_and_a_repeated_request_gets_the_same_turn(plant):
    trial = plant.accept()
    first = {robot: plant.ask(trial, robot, key=robot) for robot in "abc"}
    assert plant.ask(trial, "b", key="b") == first["b"]
    plant.end(trial, first["b"], "success", "b")
    second = plant.ask(trial, "b", session="restarted")
    assert second.is_candidate != first["b"].is_candidate
    assert [(each.pair, each.robot) for each in find_turns(plant.ledger, trial=trial)] == [
        (1, "a"), (2, "b"), (2, "b"), (3, "c"),
    ]  # fmt: skip


def test_each_affected_composition_must_pass(plant):
    trial = plant.accept("shared")
    assert plant.work(trial, GOOD, composition="apart") == []
    assert len(plant.work(trial, GOOD)) < 40 and plant.state(trial) == "on_trial"
    plant.work(trial, BAD, composition="side")
    assert plant.state(trial) == "closed" and "side succeeds in 0 of" in plant.ledger.decisions(1)[0].reason


def test_a_composition_that_is_retired_leaves_the_trial(plant):
    trial = plant.accept("shared")
    plant.work(trial, GOOD)
    plant.execute(Retire(name="side"))
    assert plant.state(trial) == "activated"


def test_an_unknown_outcome_helps_neither_verdict(plant):
    plant.restart(trial_pairs=20)
    hidden_failures = plant.accept()
    plant.work(hidden_failures, {True: "unknown", False: "failure"}, 20)
    plant.work(hidden_failures, {True: "success", False: "aborted"})
    hidden_successes = plant.accept("other")
    plant.work(hidden_successes, {True: "unknown", False: "success"}, composition="apart")
    assert plant.state(hidden_failures) == plant.state(hidden_successes) == "trial_inconclusive"
    assert plant.status.to_review == [hidden_failures, hidden_successes] and plant.status.generation == 1


def test_a_pair_that_never_ends_holds_up_no_stop_and_no_spent_budget(plant):
    trial = plant.accept()
    plant.ask(trial, "lost")
    plant.work(trial, BAD)
    assert plant.state(trial) == "closed"
    plant.restart(trial_pairs=2)
    trial = plant.accept()
    plant.ask(trial, "lost")
    assert len(plant.work(trial, SAME)) == 2 and plant.state(trial) == "on_trial"
    plant.restart(trial_overdue=0.1)
    time.sleep(0.11)
    plant.writer.follow_trials()
    assert plant.state(trial) == "trial_inconclusive"


def test_an_operator_supplies_outcomes_once_and_is_never_shown_which_release_ran(plant, monkeypatch):
    def shown(first):
        """All that the commands show after one untold episode, without ids and times."""
        monkeypatch.setattr(pairing, "toss", lambda: first)
        (permit,) = plant.work(trial, UNTOLD, 1, robot=f"r{first}")
        link = LocalLink(plant.library.folder)
        assert plant.status.trials[0].untold[-1].episode == permit.episode
        (test,) = link.history(9).trials[0].tests
        return test.known, test.candidate, link.history(9).releases[-1].episodes, link.episodes(1).episodes[0].ran

    trial = plant.accept()
    assert shown(True) == shown(False) == (0, 0, {}, "")
    permits = plant.work(trial, UNTOLD, 40)
    for permit in permits:
        if plant.state(trial) == "on_trial":
            told = SupplyOutcome(episode=permit.episode[:12], success=permit.is_candidate, actor="watcher")
            assert "candidate" not in plant.execute(told).model_dump_json()
            refusal(Code.NOT_FOUND, plant.execute, told)
    assert plant.state(trial) == "activated"
    first = LocalLink(plant.library.folder).episodes(40).episodes[0]
    assert (first.outcome, first.ran) in {("success", "candidate"), ("failure", "incumbent")}


def test_an_outcome_that_the_robot_told_cannot_be_replaced(plant):
    trial = plant.accept()
    (permit,) = plant.work(trial, BAD, 1)
    running = plant.ask(trial)
    for episode in (permit.episode, running.episode, ""):
        refusal(Code.NOT_FOUND, plant.execute, SupplyOutcome(episode=episode, success=True, actor="someone"))
    plant.end(trial, permit, GOOD[permit.is_candidate])
    assert find_turns(plant.ledger, episode=permit.episode)[0].success != permit.is_candidate


def test_an_episode_with_no_turn_counts_nowhere(plant):
    trial = plant.accept()
    plant.end(trial, None, "aborted", safety_hold=True)
    assert (plant.state(trial), plant.status.trials[0].tests[0].pairs, plant.ledger.tally(1)[0]) == ("on_trial", 0, {})


def test_only_the_incumbents_episodes_count_as_the_live_releases(plant):
    plant.work(plant.accept(), BAD, 6)
    assert plant.ledger.tally(1)[0] == {"success": 3} and len(plant.ledger.episodes()) == 6


def test_each_trial_since_a_promotion_spends_less_alpha(plant):
    def alpha_of_next(outcomes):
        plant.work(trial := plant.accept(), outcomes)
        return plant.ledger.proposal(trial).trial.promote_alpha

    assert [alpha_of_next(each) for each in (BAD, BAD, GOOD, BAD)] == pytest.approx([0.05 / k for k in (2, 6, 12, 2)])


def test_a_safety_hold_suspends_only_on_the_candidate_and_is_a_failure_of_either(plant):
    trial = plant.accept()
    plant.end(trial, old := plant.turn_of(trial, False), "aborted", safety_hold=True)
    assert plant.state(trial) == "on_trial"
    plant.end(trial, new := plant.turn_of(trial, True), "aborted", safety_hold=True, cause="out of its box")
    assert [find_turns(plant.ledger, episode=each.episode)[0].success for each in (old, new)] == [False, False]
    assert "a on the candidate: out of its box" in plant.ledger.decisions(1)[0].reason
    assert (plant.status.to_review, plant.plan.trials, plant.ask(trial, "b")) == ([trial], (), None)
    assert plant.execute(approve(trial)).kind == "trial_extension" and plant.status.generation == 1
    plant.work(trial, GOOD)
    assert plant.state(trial) == "activated"


def test_a_suspended_trial_is_not_resumed_by_extending_it(plant):
    trial = plant.accept()
    plant.end(trial, plant.turn_of(trial, True), "aborted", safety_hold=True)
    assert "approve" in refusal(Code.WRONG_STATE, plant.execute, ExtendTrial(proposal_id=trial, pairs=5))


@pytest.mark.parametrize("then", ["job", "side"])
def test_a_scheduler_that_dies_on_the_candidate_suspends_the_trial_once(plant, monkeypatch, then):
    monkeypatch.setattr(pairing, "toss", lambda: False)
    trial = plant.accept("shared")
    plant.ask(trial, session="first")
    assert (lost := plant.ask(trial, session="second")).is_candidate and plant.state(trial) == "on_trial"
    assert plant.ask(trial, composition=then, session="third") is None
    assert "never reported" in plant.ledger.decisions(1)[0].reason
    plant.execute(approve(trial))
    assert plant.ask(trial, session="third") and find_turns(plant.ledger, episode=lost.episode)[0].success is None


@pytest.mark.parametrize(("paused", "kind", "generation"), [(True, "lapse", 1), (False, "safety_hold", 2)])
def test_a_safety_hold_that_comes_after_the_trial_is_published(plant, paused, kind, generation):
    trial = plant.accept()
    running = plant.turn_of(trial, True)
    plant.execute(Pause(paused=paused))
    plant.execute(approve(trial, force=True, reason="urgent"))
    plant.end(trial, running, "aborted", safety_hold=True, cause="out of its box")
    assert plant.published[-1][0].kind == kind and "out of its box" in plant.published[-1][0].reason
    plant.execute(Pause(paused=False))
    assert plant.status.generation == generation


def test_a_proposal_cannot_set_the_terms_of_its_trial(plant):
    for own in ({"rollout": "immediate"}, {"trial_robots": ["z"]}, {"trial_tau": 99}):
        assert "governor's parameters" in refusal(Code.BAD_PARAMETER, plant.accept, own=own)
    plant.restart(robot="external", trial_robots=["a"])
    trial = plant.accept(own={"robot": "sim", "alpha": 0.5})
    assert (plant.plan.trials[0].robots, plant.ledger.proposal(trial).trial.alpha) == (("a",), 0.05)
    plant.restart()
    assert plant.ask(trial, "b") is None and plant.ask(trial, "a")


def test_a_composition_that_returns_during_a_trial_ends_it(plant):
    plant.restart(approval="always")
    trial = plant.accept("shared")
    plant.execute(Retire(name="side"))
    plant.execute(approve(trial))
    plant.execute(Adopt(compositions=(composition("side"),)))
    assert plant.state(trial) == "closed" and "no part of its trial" in plant.ledger.decisions(1)[0].reason


def test_a_stopped_update_is_not_quarantined_while_another_skill_runs_it(plant):
    plant.work(plant.accept("other", version=7), GOOD, composition="apart")
    plant.work(trial := plant.accept("own", version=7), BAD)
    assert (plant.state(trial), plant.status.quarantine) == ("closed", {})
    assert "quarantine" not in plant.ledger.decisions(1)[0].reason


def test_a_key_that_two_robots_use_erases_no_turn(plant):
    trial = plant.accept()
    assert plant.ask(trial, "a", key="same") != plant.ask(trial, "b", key="same")
    assert len(find_turns(plant.ledger, trial=trial)) == 2


@pytest.mark.parametrize("is_told", [False, True])
def test_half_a_pair_does_not_show_which_release_the_other_half_ran(tmp_path, monkeypatch, is_told):
    def shown(first):
        plant = Plant(tmp_path / str(first))
        plant.work(trial := plant.accept(), SAME, 20)
        monkeypatch.setattr(pairing, "toss", lambda: first)
        (permit,) = plant.work(trial, UNTOLD if is_told else SAME, 1)
        plant.work(trial, UNTOLD, 1)
        if is_told:
            plant.execute(SupplyOutcome(episode=permit.episode, success=True, actor="watcher"))
        history = LocalLink(plant.library.folder).history(9)
        plant.library.close()
        return history.trials[0].tests, history.trials[0].robots, history.releases[-1].episodes

    assert shown(True) == shown(False)


def test_a_spent_budget_waits_for_a_person_who_may_extend_it_to_more_robots(plant):
    plant.restart(robot="external", trial_robots=["a"], trial_pairs=3)
    trial = plant.accept()
    assert (plant.state(trial), plant.ask(trial)) == ("awaiting_approval", None)
    plant.execute(approve(trial))
    assert plant.ask(trial, "b") is None and len(plant.work(trial, SAME)) == 6
    assert plant.kinds(trial)[-1] == ("trial_verdict", "inconclusive")
    assert "extend_trial" in refusal(Code.WRONG_STATE, plant.execute, Extend(proposal_id=trial, pairs=5))
    plant.desk.save_roster()
    assert "valid choices: a, b" in refusal(Code.NOT_FOUND, plant.execute, ExtendTrial(proposal_id=trial, robots="c"))
    plant.execute(ExtendTrial(proposal_id=trial, robots="b"))
    assert len(plant.work(trial, SAME, robot="b")) == 6
    refusal(Code.BAD_PARAMETER, plant.execute, approve(trial))
    assert plant.execute(approve(trial, reason="seen enough")).generation == 2


def test_a_second_approval_does_not_skip_the_trial(plant):
    trial = plant.accept()
    assert "--force" in refusal(Code.WRONG_STATE, plant.execute, approve(trial, reason="again"))
    refusal(Code.BAD_PARAMETER, plant.execute, approve(trial, force=True))
    forced = plant.execute(approve(trial, force=True, reason="urgent"))
    assert forced.activated and "has not passed its trial" in forced.reason
    assert LocalLink(plant.library.folder).history(1).trials[0].outlook == "promoted by a person, with no pass"


def test_external_robots_must_be_listed():
    message = refusal(Code.BAD_PARAMETER, changed, Settings(), {"rollout": "trial", "robot": "external"}, "the file")
    assert "trial_robots" in message


@pytest.mark.parametrize("command", [Rollback(), Rollback(skill="own")])
@pytest.mark.parametrize("has_past", [False, True])
def test_a_rollback_ends_a_trial_at_once(plant, command, has_past):
    if has_past:
        plant.work(plant.accept(), GOOD)
    trial = plant.accept()
    running = plant.ask(trial)
    assert trial in plant.execute(command.model_copy(update={"dry_run": True})).reason and plant.plan.trials
    decision = plant.execute(command)
    assert (plant.state(trial), plant.plan.trials, plant.plan.rolled_back) == ("closed", (), decision.generation)
    assert plant.published[-1][0].kind == "lapse" and plant.published[-1][1].trials == ()
    assert plant.ask(trial) is None and plant.status.ecms["own"].label == "0"
    plant.end(trial, running, "aborted", safety_hold=True)


def test_a_rollback_does_not_let_the_next_trial_start(plant):
    _, twin = plant.accept(version=7), plant.accept(version=7)
    assert f"held proposals that end: {twin}" in plant.execute(Rollback()).reason
    plant.writer.follow_trials()
    assert (plant.state(twin), plant.plan.trials) == ("closed", ())


def test_status_says_why_a_trial_gets_no_pairs(plant):
    def why():
        return plant.status.trials[0].hindrance

    trial = plant.accept()
    assert why() == "NO ROBOT can run it: none has been heard from"
    plant.restart(trial_robots=["lefft", "right"])
    plant.report("right")
    assert why().startswith("NO ROBOT can run it: lefft has never") and why().endswith("not loaded the candidate")
    plant.report("right", trials=[trial])
    assert why() == "lefft has never been heard from (check trial_robots)"
    plant.restart()
    plant.report("right", trials=[trial])
    plant.report("slow")
    assert why() == ""
    plant.execute(Pause(paused=True))
    assert "paused" in why()


def test_an_episode_that_did_not_finish_is_listed_with_its_cause(plant):
    trial = plant.accept()
    for outcome in ("aborted", "unknown"):
        plant.end(trial, plant.ask(trial), outcome, cause="the goal was cancelled")
    assert [each.aborted for each in plant.status.trials[0].untold] == ["the goal was cancelled", ""]


def test_one_trial_runs_on_a_composition_at_a_time(plant):
    first, second, apart, third = (plant.accept(skill) for skill in ("own", "shared", "other", "own"))
    assert [plant.state(each) for each in (second, apart, third)] == ["held", "on_trial", "held"]
    plant.work(apart, SAME, 2, composition="apart")
    plant.work(first, BAD)
    assert [plant.state(each) for each in (second, third)] == ["on_trial", "held"]
    for name in ("job", "side"):
        plant.work(second, GOOD, composition=name)
    assert [plant.state(each) for each in (second, apart, third)] == ["activated", "on_trial", "closed"]
    plant.work(apart, GOOD, composition="apart")
    assert [ecm.label for ecm in plant.status.ecms.values()] == ["0", "2", "3"]


def test_a_pause_stops_turns_and_holds_a_promotion(plant):
    trial = plant.accept()
    permits = [(robot, plant.ask(trial, robot)) for robot in map(str, range(20)) for _ in range(2)]
    plant.execute(Pause(paused=True))
    for robot, permit in permits:
        plant.end(trial, permit, GOOD[permit.is_candidate], robot)
    later = plant.accept("other")
    assert (plant.ask(trial), plant.state(trial), plant.state(later)) == (None, "on_trial", "held")
    plant.execute(Pause(paused=False))
    assert (plant.state(trial), plant.state(later)) == ("activated", "on_trial")


def test_a_trial_outlasts_a_restart_and_looser_terms_but_not_stricter_ones(plant):
    trial = plant.accept()
    plant.restart(rollout="immediate", trial_tau=50, trial_robots=["b"])
    assert plant.ask(trial, "a") is None and plant.ask(trial, "b") and plant.status.trials[0].terms.tau == 10
    plant.restart(trial_tau=5)
    assert "trial_tau at 10, which is now 5" in plant.ledger.decisions(1)[0].reason and plant.plan.trials == ()


def test_a_pardoned_update_needs_a_new_trial(plant):
    plant.work(plant.accept(version=7), BAD)
    plant.execute(Pardon(object_id=plant.plan.quarantine[0]))
    assert plant.plan.quarantine == () and plant.state(plant.accept(version=7)) == "on_trial"


@pytest.mark.parametrize("rates", [trials.steady(0.9, 0.5), trials.unequal(0.3)])
def test_the_benchmark_ends_a_trial_where_the_governor_does(plant, monkeypatch, rates):
    turns, trial = trials.draw_turns(np.random.default_rng(1), rates, "none"), plant.accept()
    for turn in turns:
        monkeypatch.setattr(pairing, "toss", lambda turn=turn: turn.is_candidate)
        if permit := plant.ask(trial, turn.robot):
            plant.end(trial, permit, GOOD[turn.success], turn.robot)
    ended = plant.ledger.decisions(1)[0]
    assert (ended.verdict, ended.evidence["tests"][0]["pairs"]) == trials.verdict_of(turns)


def test_the_commands_show_a_trial_and_users_text_stays_text(plant, tmp_path):
    trial = plant.accept()
    plant.work(trial, GOOD, 4)
    (permit,) = plant.work(trial, UNTOLD, 1)
    plant.desk.save_roster()
    plant.library.close()
    assert "job succeeds in 2 of 2 pairs" in printed("status")[1] and "outcomes to supply: 1" in " ".join(
        printed("watch", "--once")[1].split()
    )
    assert permit.episode in printed("outcome")[1] and run("outcome", permit.episode, "fine")[0] == 2
    assert run("outcome", permit.episode, "failure", "--by", "<b>eve")[0] == 0 and run("outcome")[1] == {"episodes": []}
    assert "up to 205 pairs" in run("extend", trial[:6], "--pairs", 5)[1]["reason"]
    assert "job: simulated not measured, on the robots +100.0 points in 2 pairs" in printed("history")[1]
    assert json.dumps(run("history", "--episodes")[1]).count('"robot": "a"') == 5
    assert run("explain", trial, "-o", tmp_path / "page.html")[0] == 0
    page = (tmp_path / "page.html").read_text()
    assert "The trial on the robots: running" in page and "&lt;b&gt;eve" in page
