"""Which edits of a composition need a person, and what a verdict says of calls."""

import pytest

from coins import Desk
from skill_marshal_core.composition.spec import build_composition, load_composition
from skill_marshal_core.errors import Code
from skill_marshal_core.governance.conditions import edit_concerns
from skill_marshal_core.governance.quarantine import edit_fingerprint
from support import refusal

GUARD = {"preconditions": "d < 1"}
CALL = {"call": {"name": "swap", "request": {"data": True}}}
FAILS = {"until": "d < 1", "max_steps": 5, "on_timeout": "fail"}


def composition(a=None, b=GUARD, c=None, more=(), order="abc", **keys):
    phases = [{"name": name, "skill": name, **({"a": a, "b": b, "c": c}[name] or {})} for name in order]
    return build_composition({"name": "c", "task": "peg_in_hole", "phases": [*phases, *more], **keys}, "test")


def skip(goto, when="t < 0"):
    return {"next": [{"when": when, "goto": goto}]}


def retry(goto):
    return {"on_failure": {"goto": goto, "times": 2}}


@pytest.mark.parametrize(
    "edit",
    [
        {"a": skip("c")},
        {"a": skip("end")},
        {"a": {**FAILS, **retry("c")}},
        {"b": {**GUARD, **retry("c")}},
        {"order": "acb"},
        {
            "a": skip("twin"),
            "c": {"next": [{"goto": "end"}]},
            "more": [{"name": "twin", "skill": "c", "next": [{"goto": "b"}]}],
        },
    ],
)
def test_a_way_round_a_condition_needs_a_person(edit):
    assert edit_concerns(composition(), composition(**edit)) == [
        "it lets an episode go round the conditions of phase 'b'"
    ]


@pytest.mark.parametrize(
    "edit",
    [
        {"b": {**GUARD, **retry("a")}},
        {"c": {**FAILS, **retry("a")}},
        {"c": skip("b")},
        {"b": {**GUARD, **skip("end")}},
        {
            "b": {**GUARD, **retry("rest")},
            "c": {"next": [{"goto": "end"}]},
            "more": [{"name": "rest", "wait": 1, "next": [{"goto": "a"}]}],
        },
        {"scenarios": {"late": {"action_delay": 1}}},
    ],
)
def test_a_retry_that_must_still_pass_it_needs_none(edit):
    assert edit_concerns(composition(), composition(**edit)) == []


def test_a_way_round_that_a_person_has_approved_may_stay_but_not_widen():
    approved = composition(a=skip("c"))
    assert edit_concerns(approved, composition(a=skip("c"), c={"max_steps": 9})) == []
    assert edit_concerns(approved, composition(a=skip("c", "t < 9")))


def test_a_call_needs_a_person_when_it_is_added_or_changed_or_may_be_made_more_often():
    plain, calling = composition(b=None), composition(b=CALL)
    other = {"call": {**CALL["call"], "request": {"data": False}}}
    for old, new in [
        (plain, calling),
        (calling, composition(b=other)),
        (calling, composition(b=CALL, repeat=2)),
        (calling, composition(b=CALL, c=skip("a"))),
        (calling, composition(b=CALL, order="bac")),
    ]:
        assert edit_concerns(old, new) == ["it adds or changes the call of 'swap' in phase 'b', which is never probed"]
    assert edit_concerns(calling, composition(b=CALL, c={"max_steps": 9})) == edit_concerns(calling, plain) == []


def test_a_failure_that_leads_round_a_condition_may_not_be_made_likelier():
    approved = composition(a={**FAILS, **retry("c")})
    assert edit_concerns(approved, composition(a={**FAILS, **retry("c"), "max_steps": 1})) == [
        "it lets an episode go round the conditions of phase 'b'"
    ]


def test_a_call_needs_a_person_when_a_phase_anywhere_before_it_goes_or_no_longer_comes_first():
    concern = ["it adds or changes the call of 'swap' in phase 'c', which is never probed"]
    assert edit_concerns(composition(b=None, c=CALL), composition(b=None, c=CALL, order="bc")) == concern
    ring = {"a": {"next": [{"goto": "c"}]}, "c": {**CALL, "next": [*skip("a")["next"], {"goto": "end"}]}}
    assert edit_concerns(composition(**ring, order="ac"), composition(**ring, order="ca")) == concern
    assert edit_concerns(composition(a=CALL, b=None), composition(a=CALL, b=None, order="ab")) == []


@pytest.mark.parametrize("phases", [{"c": CALL}, {"a": {**CALL, **skip("end")}}])
def test_a_call_may_not_keep_control_until_a_horizon_that_would_never_come(phases):
    assert "cannot keep control until the horizon" in refusal(Code.BAD_CONFIG, composition, **phases, end="horizon")


def test_the_largest_edit_with_jumps_is_weighed():
    branches = [{"when": f"t < {n}", "goto": f"p{n}"} for n in range(59)]
    large = composition(more=[{"name": f"p{n}", "skill": "a", **GUARD, **CALL, "next": branches} for n in range(59)])
    assert edit_concerns(large, large) == []


def test_quarantine_knows_an_edit_with_renamed_jumps_or_another_scenario():
    def looping(name, goto=None, **keys):
        last = {"name": name, "skill": "a", **FAILS, **retry(goto or name)}
        return edit_fingerprint(composition(c=skip(name), more=[last], **keys))

    assert looping("x") == looping("y") == looping("x", scenarios={"late": {"action_delay": 1}}) != looping("x", "a")


def test_a_scenario_that_is_dropped_or_changed_needs_a_person():
    late = composition(scenarios={"late": {"action_delay": 2}})
    assert edit_concerns(late, composition()) == ["it drops the scenario 'late'"]
    assert edit_concerns(late, composition(scenarios={"late": {"action_delay": 1}})) == [
        "it changes the scenario 'late'"
    ]
    assert edit_concerns(late, composition(scenarios={"late": {"action_delay": 2, "noise": {}}})) == []


def test_a_verdict_names_the_phases_that_were_replaced_and_waits(tmp_path):
    here, data = Desk(tmp_path), load_composition("peg_in_hole").model_dump()
    data["phases"] = [{"name": "change_tool", "wait": 2, **CALL}, *data["phases"]]
    decision = here.decide(composition=build_composition(data, "edit"))
    here.library.close()
    assert (decision.verdict, decision.activated) == ("accept", False) and "awaits approval" in decision.reason
    assert "replaced the call of phase 'change_tool'" in decision.reason
    assert decision.evidence["replaced"] == {"peg_in_hole": ["change_tool"]}
