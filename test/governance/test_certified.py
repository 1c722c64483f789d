"""The rules around the test: attempts, anchors, seeds and the budget."""

import numpy as np
import pytest

from coins import coin
from skill_marshal_core import compare
from skill_marshal_core.composition.spec import load_composition
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.evidence import Evidence
from skill_marshal_core.evaluation.stream import stream_seeds
from skill_marshal_core.governance.changes import Anchor, Rollback
from support import REACH, refusal


def evidence(decision):
    return Evidence.model_validate(decision.evidence)


def test_the_record_is_enough_to_check_the_verdict(desk):
    decision = desk().decide(coin(0.9))
    found = evidence(decision)
    deciding, atomic = found.comparisons
    old, new = (np.array(list(arm.outcomes), int) for arm in (deciding.reference, deciding.candidate))
    again = compare(old, new, found.settings["tau"] / 100, found.alpha)
    assert (again.verdict, again.pairs_used) == ("accept", len(deciding.seeds))
    assert deciding.seeds == stream_seeds(found.stream, 0, len(old)).tolist()
    assert deciding.gained == np.array(deciding.seeds)[new > old].tolist() and deciding.lost == []
    assert deciding.interval[0] < deciding.difference == (new - old).mean() < deciding.interval[1]
    assert (atomic.probe, atomic.verdict) == ("atomic", "")
    assert found.software["mujoco"] == "4.2.0"


def test_each_attempt_has_fresh_seeds_and_less_alpha_whatever_its_hash(desk):
    here = desk()
    decisions = [here.decide(coin(0.2, salt=salt)) for salt in (0, 0, 1)]
    assert [evidence(each).alpha for each in decisions] == pytest.approx([0.05 / 2, 0.05 / 6, 0.05 / 12])
    seeds = [seed for each in decisions for seed in evidence(each).comparisons[0].seeds]
    assert len(set(seeds)) == len(seeds)


def test_an_accept_starts_the_count_again_and_each_skill_has_its_own(desk):
    here = desk()
    here.decide(coin(0.2))
    assert evidence(here.decide(coin(0.1, "peg_in_hole/lift"))).attempt == 1
    assert evidence(here.decide(coin(0.9))).attempt == 2
    assert evidence(here.decide(coin(0.2))).attempt == 1
    assert evidence(here.decide(coin(0.1, "peg_in_hole/lift"), coin(0.1, "peg_in_hole/place"))).attempt == 2


def test_a_dry_run_is_free_but_a_cancelled_attempt_is_spent(desk):
    here = desk()
    dry = here.decide(coin(0.9), dry_run=True)
    assert (dry.kind, dry.verdict, here.generation) == ("dry_run", "accept", 1)
    peeked = here.open(coin(0.9)).proposal
    here.writer.abandon(peeked.id, MarshalError(Code.CANCELLED, "cancelled"))
    assert (peeked.attempt, here.open(coin(0.9)).proposal.attempt) == (1, 2)


def test_an_interrupted_proposal_resumes_its_own_stream_without_running_it_again(desk):
    here = desk()
    case = here.open(coin(0.6, salt=1))

    def interrupt(stage, done, total):
        if stage == "certified test" and done > 100:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        here.judge(case, here.library.probe_cache, interrupt)
    here.engine.asked.clear()
    resumed = here.writer.open_case(case.proposal.id)
    assert (resumed.proposal.stream, resumed.proposal.attempt) == (case.proposal.stream, 1)
    judgement = here.judge(resumed, here.library.probe_cache)
    assert here.engine.asked[0][0] in stream_seeds(case.proposal.stream, 32, 51)
    assert judgement.evidence.comparisons == here.judge(case).evidence.comparisons


def test_at_its_budget_it_keeps_the_incumbent_and_says_what_it_would_take(desk):
    here = desk(max_pairs=40)
    decision = here.decide(coin(0.6, salt=1))
    found = evidence(decision)
    assert (decision.verdict, here.generation, len(found.comparisons[0].seeds)) == ("inconclusive", 1, 40)
    needed = compare([0] * 999, [0] * 999, alpha=0.025).pairs_used
    assert 40 + found.more_pairs == pytest.approx(needed, rel=0.06)
    assert f"about {found.more_pairs} more pairs" in decision.reason


def test_nothing_against_nothing_never_passes(desk):
    decision = desk(rate=0.0).decide(coin(0.0, salt=1))
    assert decision.verdict == "reject" and "minimum success rate of 10%" in decision.reason


def test_the_anchor_stops_a_ratchet_of_twenty_small_losses(desk):
    here, rate, verdicts = desk(rate=0.9), 0.9, []
    for _ in range(20):
        decision = here.decide(coin(rate - 0.03))
        verdicts.append(decision.verdict)
        rate -= 0.03 * decision.activated
    assert verdicts[0] == "accept" and "accept" not in verdicts[1:]
    assert here.label == "87%"
    assert {each.against for each in evidence(decision).comparisons} == {"incumbent", "anchor"}


def test_a_release_shown_better_becomes_the_anchor_until_it_is_rolled_back(desk):
    here = desk(rate=0.2)
    moving = here.decide(coin(0.9))
    assert "the anchor of peg_in_hole moves to generation 2" in moving.reason
    assert moving.evidence["anchors"] == {"peg_in_hole": 2} and here.ledger.facts("anchors")["peg_in_hole"][-1] == 2
    here.decide(coin(0.9, salt=1))
    assert here.ledger.facts("anchors")["peg_in_hole"][-1] == 2
    here.execute(Rollback(generation=1))
    assert here.ledger.facts("anchors")["peg_in_hole"][-1] == 1


def test_a_later_proposal_can_show_that_the_incumbent_beats_the_anchor(desk):
    here = desk(rate=0.6)
    here.decide(coin(0.64))
    assert here.ledger.facts("anchors")["peg_in_hole"][-1] == 1
    # Level with the anchor, so that both comparisons run long.
    assert here.decide(coin(0.57)).evidence["anchors"] == {"peg_in_hole": 2}
    assert here.ledger.facts("anchors")["peg_in_hole"][-1] == 2


def test_a_person_can_name_the_anchor(desk):
    here = desk(rate=0.9, allowed_selectors=("certified", "naive"))
    here.decide(coin(0.5), selector="naive")
    blocked = here.decide(coin(0.6))
    assert blocked.verdict == "reject" and "anchor's" in blocked.reason
    named = here.execute(Anchor(generation=2, actor="lead", reason="the cell was rebuilt"))
    assert (named.actor, named.reason) == ("lead", "generation 2 is the anchor: the cell was rebuilt")
    assert here.decide(coin(0.6)).verdict == "accept"


def test_several_skills_are_judged_and_swapped_as_one(desk):
    here = desk()
    assert here.decide(coin(0.9), coin(0.2, "peg_in_hole/lift")).verdict == "reject"
    assert here.decide(coin(0.9), coin(0.95, "peg_in_hole/lift")).verdict == "accept"
    assert (here.generation, here.label, here.ledger.live().ecms["peg_in_hole/lift"].label) == (2, "90%", "95%")


def test_an_edited_composition_is_a_proposal_but_may_not_change_its_task(desk):
    here, deployed = desk(), load_composition("peg_in_hole")
    edit = deployed.model_copy(update={"phases": deployed.phases[1:]})
    assert REACH not in edit.skills
    assert here.decide(composition=edit).verdict == "accept"
    assert here.library.objects.composition(here.ledger.live().compositions["peg_in_hole"]) == edit
    easier = edit.model_copy(update={"task": edit.task.changed(success="any")})
    assert "must keep its task" in refusal(Code.CONTRACT_MISMATCH, here.open, composition=easier)


def test_a_skill_that_no_composition_uses_is_judged_alone(desk):
    here, deployed = desk(), load_composition("peg_in_hole")
    here.decide(composition=deployed.model_copy(update={"phases": deployed.phases[1:]}))
    deciding = evidence(here.decide(coin(0.2))).comparisons[0]
    assert (deciding.subject, deciding.verdict) == (REACH, "reject")
