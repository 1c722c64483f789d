"""Verdicts under scenarios, on coins and on real rollouts."""

from dataclasses import replace
from pathlib import Path

import pytest

from coins import CoinEngine, Desk, coin
from command_line import run
from skill_marshal_core.composition.spec import build_composition, load_composition
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation.evidence import Evidence
from skill_marshal_core.governance.changes import Extend, Review, Rollback
from support import BETTER, REACH, gentler, refusal

LATE, LATER = {"action_delay": 1}, {"action_delay": 2}
RETRY = Path(__file__).parents[2] / "examples" / "peg_in_hole_retry.yaml"


def peg(**scenarios):
    return build_composition({**load_composition("peg_in_hole").model_dump(), "scenarios": scenarios}, "edit")


class BrittleEngine(CoinEngine):
    """A coin of 90% never succeeds under a delay of 1, and no coin does under a delay of 2."""

    def _run(self, driver, seeds, progress, stop_early):
        episodes, delay = super()._run(driver, seeds, progress, stop_early), driver.task.action_delay
        brittle = any(ecm.contract.provenance.get("rate") == 0.9 for ecm in driver.ecms.values())
        return replace(episodes, success=episodes.success & (delay < 2 - brittle))


@pytest.fixture
def here(tmp_path):
    desk = Desk(tmp_path)
    desk.engine = BrittleEngine()
    yield desk
    desk.library.close()


def compared(decision):
    found = Evidence.model_validate(decision.evidence).comparisons
    return sorted(
        (c.scenario, c.against, c.reference.composition.task.action_delay) for c in found if c.probe != "atomic"
    )


def test_a_candidate_must_pass_in_every_scenario_and_the_minimum_is_for_the_nominal_task(here):
    assert here.decide(composition=peg(late=LATE, hopeless=LATER)).activated
    rejected = here.decide(coin(0.9))
    assert rejected.verdict == "reject" and "peg_in_hole in the scenario 'late' succeeds in 0 of" in rejected.reason
    assert here.decide(coin(0.8)).activated
    assert here.execute(Rollback(skill=REACH)).activated


def test_both_arms_and_the_anchor_run_the_old_and_the_new_scenarios(here):
    assert here.decide(coin(0.6, salt=1), composition=peg(late=LATE)).activated
    decision = here.decide(coin(0.8), composition=peg(late=LATER, same={}))
    assert compared(decision) == [
        (scenario, against, delay)
        for scenario, delay in (("", 0), ("late", 2), ("late, as it was", 1))
        for against in ("anchor", "incumbent")
    ]
    assert not decision.activated and "it changes the scenario 'late'" in decision.reason
    assert here.decide(coin(0.9), composition=peg()).verdict == "reject"


def test_an_accept_that_waits_lapses_when_a_scenario_is_added(tmp_path):
    here = Desk(tmp_path, approval="always")
    waiting, edit = here.decide(coin(0.9)), here.decide(composition=peg(late=LATE))
    here.execute(Review(proposal_id=edit.proposal_id, approve=True, actor="lead"))
    assert here.ledger.decisions(1, waiting.proposal_id)[0].kind == "lapse"
    here.library.close()


def test_an_extension_goes_on_in_each_scenario_and_counts_each_failure_once(tmp_path):
    here = Desk(tmp_path, max_pairs=20)
    here.engine = BrittleEngine()
    first = here.decide(coin(0.6, salt=1), composition=peg(late=LATE, hopeless=LATER))
    here.execute(Extend(proposal_id=first.proposal_id, pairs=1000, actor="lead"))
    case = here.writer.open_case(first.proposal_id)
    decision = here.writer.conclude(case, here.judge(case))
    here.library.close()
    assert (first.verdict, decision.verdict, len(compared(decision))) == ("inconclusive", "accept", 3)
    for comparison in Evidence.model_validate(decision.evidence).comparisons:
        arm = comparison.candidate
        assert sum(each.count for each in arm.failures) == arm.outcomes.count("0") and set(arm.steps) == {1}


@pytest.mark.parametrize(
    ("scenario", "cause"),
    [
        ({"success": "any"}, "cannot change 'success'"),
        ({"goal": "d < 1"}, "cannot change 'goal'"),
        ({"modules": ["os"]}, "cannot change 'modules'"),
        ({"nosie": {}}, "did you mean 'noise'"),
        ({"controller": {"action_scale": [1, 1]}}, "what an action means"),
        ({"dynamics": {"object_mass": [2, 1]}}, "or a range [low, high]"),
        ({"dynamics": {"joint_damping": True}}, "must be a number"),
        ({"optics": {"light": 0.5}}, "has no 'cameras'"),
    ],
)
def test_a_bad_scenario_is_refused_by_name(scenario, cause):
    message = refusal(Code.BAD_CONFIG, peg, odd=scenario)
    assert "scenario 'odd'" in message and cause in message


def test_real_the_update_that_fails_only_on_damped_arms_is_rejected_given_that_scenario(tmp_path):
    (tmp_path / "worn.yaml").write_bytes(peg(worn={"dynamics": {"joint_damping": 30}}).to_bytes())
    (tmp_path / "gentle").write_bytes(gentler(0.9))
    assert run("adopt", "--shipped")[0] == 0
    assert (
        run("propose", BETTER, "--skill", REACH, "--composition", tmp_path / "worn.yaml", "--selector", "naive")[0] == 0
    )
    assert run("anchor", 2)[0] == 0
    code, decision = run("check", tmp_path / "gentle", "--skill", REACH, "--selector", "certified")
    assert code == 1 and "in the scenario 'worn'" in decision["reason"]


def test_real_a_retry_raises_success_under_noise_and_is_accepted(tmp_path):
    assert run("adopt", "--shipped")[0] == 0
    (tmp_path / "plain.yaml").write_bytes(peg(**load_composition(str(RETRY)).scenarios).to_bytes())
    before, after = (
        run("probe", each, "--scenario", "noisy", "--episodes", 48, "--first-seed", 0)[1]
        for each in (tmp_path / "plain.yaml", RETRY)
    )
    assert after["successes"] > before["successes"]
    assert sum(each["count"] for each in after["failures"]) == 48 - after["successes"]
    code, decision = run("propose", RETRY)
    assert (code, decision["activated"], decision["selector"]) == (0, True, "certified")
