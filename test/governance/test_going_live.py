"""Nothing goes live except under the terms in force when it does, and only what a change touches is disturbed."""

import pytest

from coins import coin
from skill_marshal_core.composition.spec import load_composition
from skill_marshal_core.errors import Code
from skill_marshal_core.governance import states
from skill_marshal_core.governance.changes import Adopt, Anchor, Pause, Review, Rollback, Withdraw
from skill_marshal_core.governance.conditions import dropped_conditions
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.library.records import IN_QUEUE
from support import BETTER, REACH, edited, refusal

LIFT, OTHER = "peg_in_hole/lift", "stack/reach"
PEG = load_composition("peg_in_hole")


def approve(here, decision):
    return here.execute(Review(proposal_id=decision.proposal_id, approve=True, actor="lead", reason="seen"))


def change_settings(here, **changes):
    here.writer.record_settings("governor")
    here.writer.settings = here.writer.settings.model_copy(update=changes)
    here.writer.record_settings("governor")


def test_only_a_move_within_the_queue_has_no_decision():
    for transition in states.TRANSITIONS.values():
        assert transition.recorded_as or {*transition.sources, transition.target} <= {None, *IN_QUEUE}
        assert not {"closed", "activated"} & set(transition.sources)


def test_a_move_that_the_table_lacks_is_refused(desk):
    here = desk()
    proposal = here.ledger.proposal(here.decide(coin(0.1)).proposal_id)
    assert "is closed" in refusal(Code.WRONG_STATE, states.advance, here.ledger, proposal, "probe")
    refusal(Code.WRONG_STATE, states.advance, here.ledger, here.open(coin(0.9)).proposal, "activate")


@pytest.mark.parametrize(
    ("changes", "stands"),
    [
        ({"tau": 4}, False),
        ({"alpha": 0.01}, False),
        ({"min_success": 50}, False),
        ({"max_force": 50}, False),
        ({"max_speed": 1}, False),
        ({"selector": "hybrid"}, False),
        ({"tau": 6, "alpha": 0.1, "min_success": 5, "max_speed": 0, "episodes": 99, "max_pairs": 1}, True),
    ],
    ids=str,
)
def test_stricter_settings_lapse_a_waiting_accept_and_looser_ones_do_not(desk, changes, stands):
    here = desk(approval="always", max_speed=2)
    waiting = here.decide(coin(0.9))
    change_settings(here, **changes)
    (recorded,) = [each for each in here.published if each.kind == "settings"]
    assert recorded.evidence["changed"].keys() == changes.keys()
    if stands:
        assert approve(here, waiting).activated
    else:
        assert here.published[-1].kind == "lapse" and next(iter(changes)) in here.published[-1].reason
        refusal(Code.WRONG_STATE, approve, here, waiting)


def test_a_held_accept_needs_the_approval_that_was_asked_for_meanwhile(desk):
    here = desk()
    here.execute(Pause(paused=True))
    held = here.decide(coin(0.9))
    change_settings(here, robot="external")
    here.execute(Pause(paused=False))
    assert (here.generation, here.ledger.proposal(held.proposal_id).state) == (1, "awaiting_approval")
    assert approve(here, held).activated


def test_a_proposals_own_settings_are_recorded_and_touch_no_other(desk):
    here = desk(approval="always")
    first = here.writer.propose(Offer([coin(0.9)]))
    second = here.writer.propose(Offer([coin(0.9, OTHER)]), {"approval": "never", "tau": 50})
    cases = [here.writer.open_case(each.id) for each in (first, second)]
    decisions = [here.writer.conclude(case, here.judge(case)) for case in cases]
    assert [(each.activated, each.evidence["settings"]["tau"]) for each in decisions] == [(False, 5), (True, 50)]
    assert decisions[1].evidence["own_settings"] == {"approval": "never", "tau": 50}


def test_an_unrelated_release_disturbs_no_approval_and_no_probe(desk):
    here = desk(approval="always", tau=50)
    waiting, running = here.decide(coin(0.9)), here.open(coin(0.9, "pick/reach"))
    approve(here, here.decide(coin(0.9, OTHER)))
    here.execute(Adopt(compositions=(load_composition("stack").model_copy(update={"name": "again"}),)))
    assert here.writer.conclude(running, here.judge(running)).evidence["attempt"] == 1
    assert approve(here, waiting).generation == 4
    live = here.ledger.live()
    assert (live.ecms[REACH].label, live.ecms[OTHER].label, "again" in live.compositions) == ("90%", "90%", True)


def test_a_new_composition_that_uses_the_skill_lapses_it(desk):
    here = desk(approval="always")
    waiting = here.decide(coin(0.9))
    here.execute(Adopt(compositions=(load_composition("peg_in_hole_paper"),)))
    assert "peg_in_hole_paper has changed" in refusal(Code.WRONG_STATE, approve, here, waiting)


def test_an_anchor_named_since_lapses_what_was_not_compared_with_it(desk):
    here = desk(approval="always", rate=0.2)
    for rate in (0.5, 0.8):
        approve(here, here.decide(coin(rate)))
    here.execute(Anchor(generation=3))
    waiting, elsewhere = here.decide(coin(1.0)), here.decide(coin(1.0, OTHER))
    here.execute(Anchor(generation=2))
    assert "generation 2, which is now the anchor" in refusal(Code.WRONG_STATE, approve, here, waiting)
    assert approve(here, elsewhere).activated


def test_the_end_of_a_pause_activates_every_held_proposal_that_still_stands(desk):
    here = desk(tau=50)
    here.execute(Pause(paused=True))
    held = [here.decide(each) for each in (coin(0.9), coin(0.9, LIFT), coin(0.9, OTHER))]
    here.execute(Pause(paused=False))
    assert [here.ledger.proposal(each.proposal_id).state for each in held] == ["activated", "closed", "activated"]


def test_a_held_proposal_whose_file_is_lost_lapses_and_holds_up_no_other(desk):
    here = desk(selector="naive")
    here.execute(Pause(paused=True))
    lost, whole = here.decide(coin(0.9)), here.decide(coin(0.9, OTHER))
    (here.library.objects.folder / lost.ecms[REACH].id).unlink()
    here.execute(Pause(paused=False))
    assert [(each.kind, each.proposal_id) for each in here.published[-2:]] == [
        ("lapse", lost.proposal_id),
        ("activation", whole.proposal_id),
    ]


def test_the_live_version_is_no_update_and_resets_no_attempts(desk):
    here = desk(rate=0.2)
    here.decide(Candidate(REACH, str(BETTER)))
    here.decide(coin(0.1))
    twin = Candidate(REACH, content=edited(BETTER, label="new", provenance={"run": 2}, note="more"))
    for candidate in (Candidate(REACH, str(BETTER)), twin):
        assert "already live" in refusal(Code.ALREADY_EXISTS, here.open, candidate)
    assert list(here.decide(twin, coin(1.0, LIFT)).ecms) == [LIFT]
    assert (here.generation, here.ledger.facts("attempts")) == (3, {REACH: 1})


def test_a_queued_proposal_that_has_become_live_is_no_update(desk):
    here = desk()
    again = here.writer.propose(Offer([coin(0.9)]))
    here.decide(coin(0.9))
    refusal(Code.ALREADY_EXISTS, here.writer.open_case, again.id)


def test_an_edit_is_quarantined_whatever_its_phases_are_called(desk):
    def edit(name):
        return PEG.model_copy(update={"phases": (PEG.phases[1].model_copy(update={"name": name}),)})

    here = desk()
    here.decide(composition=edit("one"))
    here.execute(Rollback())
    refusal(Code.QUARANTINED, here.open, composition=edit("other"))


def phases(*each):
    made = [PEG.phases[0].model_copy(update={"name": name, "skill": skill, **more}) for name, skill, more in each]
    return PEG.model_copy(update={"phases": tuple(made)})


SAFE = {"invariants": ("d < 1",), "preconditions": ("t < 9",)}


@pytest.mark.parametrize(
    ("new", "dropped"),
    [
        ([("a", REACH, {**SAFE, "max_steps": 9}), ("b", LIFT, {})], 0),
        ([("renamed", REACH, SAFE)], 0),
        ([("a", REACH, {"invariants": ("t < 9", "d  <  1"), "preconditions": ("t < 9",)})], 0),
        ([("a", REACH, {**SAFE, "invariants": ("d < 10",)})], 1),
        ([("a", REACH, {"preconditions": ("t < 9", "d < 1")})], 1),
        ([("b", LIFT, SAFE)], 2),
        ([("a", REACH, SAFE), ("the rest", REACH, {})], 2),
        ([("a", LIFT, SAFE), ("b", REACH, {})], 2),
    ],
    ids=["kept", "renamed", "spaced", "loosened", "weaker kind", "moved", "split", "swapped"],
)
def test_a_condition_must_stay_with_its_phase_and_its_skill(new, dropped):
    assert len(dropped_conditions(phases(("a", REACH, SAFE), ("b", LIFT, {})), phases(*new))) == dropped


@pytest.mark.parametrize("selector", ["certified", "naive"])
def test_an_edit_that_drops_a_condition_names_it_and_needs_a_person(desk, selector):
    here = desk(approval="never", selector=selector)
    assert here.decide(composition=phases(("a", REACH, SAFE))).activated
    loose = phases(("a", REACH, {"preconditions": ("t < 9",)}))
    assert "'d < 1'" in here.decide(composition=loose, dry_run=True).reason
    decision = here.decide(composition=loose)
    assert decision.reason.startswith("accept: it awaits approval; it does not keep the invariant 'd < 1' of phase 'a'")
    assert here.generation == 2 and approve(here, decision).generation == 3


@pytest.mark.parametrize("state", ["queued", "probing", "inconclusive", "awaiting_approval", "held"])
def test_any_open_proposal_can_be_withdrawn_and_its_attempt_stays_spent(desk, state):
    here = desk(
        approval="always" if state == "awaiting_approval" else "never", max_pairs=1 if state == "inconclusive" else 99
    )
    here.execute(Pause(paused=True))
    proposal = here.writer.propose(Offer([coin(0.9)]))
    if state != "queued" and (case := here.writer.open_case(proposal.id)) and state != "probing":
        here.writer.conclude(case, here.judge(case))
    assert here.ledger.proposal(proposal.id).state == state
    decision = here.execute(Withdraw(proposal_id=proposal.id[:9], actor="author", reason="a wrong file"))
    assert (decision.actor, decision.reason) == ("author", "withdrawn by author: a wrong file")
    assert [each.kind for each in here.ledger.decisions(proposal_id=proposal.id)] == ["verdict", "withdrawal"]
    assert here.ledger.facts("attempts") == ({} if state == "queued" else {REACH: 1})
    assert "withdrawn by author" in refusal(Code.WRONG_STATE, here.execute, Withdraw(proposal_id=proposal.id))


def test_the_start_of_an_id_must_be_unique(desk):
    here = desk()
    ids = [here.writer.propose(Offer([coin(rate)])).id for rate in (0.8, 0.9)]
    message = refusal(Code.BAD_PARAMETER, here.execute, Withdraw(proposal_id="x"))
    assert all(each in message for each in ids)
    for nothing in ("", "%", "y"):
        refusal(Code.NOT_FOUND, here.execute, Withdraw(proposal_id=nothing))


def test_an_accept_by_a_selector_that_reads_no_limit_says_so(desk):
    assert "naive does not check max_force" in desk(selector="naive", max_force=9).decide(coin(0.9)).reason
    assert "check" not in desk(selector="naive").decide(coin(0.9)).reason
