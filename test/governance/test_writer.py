"""Who may change the release, and in what order it happens."""

import sqlite3

import numpy as np
import pytest

from coins import coin
from skill_marshal_core.composition.spec import load_composition
from skill_marshal_core.ecm import format as ecm_format
from skill_marshal_core.ecm.format import parse_ecm
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
from skill_marshal_core.governance.adoption import shipped_release
from skill_marshal_core.governance.changes import Adopt, FirstVersion, Pardon, Pause, Review, Rollback
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.library.library import Library
from support import BETTER, REACH, edited, linear_ecm, refusal


def test_a_decision_is_stored_then_published_then_live(desk):
    here, seen = desk(), []

    def publish(decision):
        with Library(here.library.folder) as reader:
            seen.append((decision in reader.ledger.decisions(), reader.active().generation))

    here.writer = MonitoredWriter(here.library, Settings(), publish)
    assert here.decide(coin(0.9)).generation == 2
    assert (seen, here.generation) == ([(True, 1)], 2)


def test_a_crash_before_publishing_leaves_the_old_release_until_a_restart_finishes_it(desk):
    here = desk()
    here.writer = MonitoredWriter(here.library, Settings(), lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        here.decide(coin(0.9))
    here.library.close()
    with Library(here.library.folder, writable=True) as library:
        assert library.active().generation == 1
        MonitoredWriter(library, Settings(), (published := []).append).settle()
        assert ([each.verdict for each in published], library.active().generation) == (["accept"], 2)


def test_evidence_against_an_old_release_is_gathered_again(desk):
    here = desk()
    case = here.open(coin(0.8))
    judgement = here.judge(case)
    here.decide(coin(1.0))
    assert judgement.verdict == "accept" and here.writer.conclude(case, judgement) is None
    again = here.writer.open_case(case.proposal.id)
    assert again.proposal.stream != case.proposal.stream
    assert here.writer.conclude(again, here.judge(again)).verdict == "reject"


def test_a_selector_that_is_not_allowed_is_a_dry_run(desk):
    here = desk()
    decision = here.decide(coin(0.1), selector="naive")
    assert (decision.kind, decision.verdict, here.generation) == ("dry_run", "accept", 1)
    assert "not in allowed_selectors" in decision.reason
    assert desk(selector="naive").decide(coin(0.1)).activated


def test_with_an_external_robot_a_person_approves(desk):
    here = desk(robot="external")
    verdict = here.decide(coin(0.9), actor="trainer")
    assert (verdict.verdict, verdict.activated, verdict.actor, here.generation) == ("accept", False, "trainer", 1)
    assert "actor" in refusal(Code.BAD_PARAMETER, here.execute, Review(proposal_id=verdict.proposal_id, approve=True))
    approval = here.execute(Review(proposal_id=verdict.proposal_id, approve=True, actor="lead", reason="looked fine"))
    assert (approval.kind, approval.actor, approval.reason) == ("approval", "lead", "approved by lead: looked fine")
    assert (here.generation, here.label) == (2, "90%")


def test_an_approval_lapses_when_the_release_changes(desk):
    here = desk(robot="external")
    first, second = here.decide(coin(0.9)), here.decide(coin(0.8))
    here.execute(Review(proposal_id=first.proposal_id, approve=True, actor="lead"))
    assert (here.published[-1].kind, here.published[-1].proposal_id) == ("lapse", second.proposal_id)
    late = Review(proposal_id=second.proposal_id, approve=True, actor="lead")
    assert "no longer the release" in refusal(Code.WRONG_STATE, here.execute, late)
    assert here.label == "90%"


@pytest.mark.parametrize("fields", [{"dry_run": True}, {}], ids=["dry run", "rejected"])
def test_nobody_can_approve_what_was_not_accepted(desk, fields):
    here = desk(robot="external")
    decision = here.decide(coin(0.9 if fields else 0.1), **fields)
    refusal(Code.WRONG_STATE, here.execute, Review(proposal_id=decision.proposal_id, approve=True, actor="lead"))
    refusal(Code.NOT_FOUND, here.execute, Review(proposal_id="nothing", approve=True, actor="lead"))
    assert here.generation == 1


@pytest.mark.parametrize("approve", [True, False])
def test_a_person_resolves_an_inconclusive_proposal_with_a_reason(desk, approve):
    here = desk(max_pairs=10)
    review = Review(proposal_id=here.decide(coin(0.6, salt=1)).proposal_id, approve=approve, actor="lead")
    assert "needs a reason" in refusal(Code.BAD_PARAMETER, here.execute, review)
    decision = here.execute(review.model_copy(update={"reason": "a refit only"}))
    assert (decision.kind, decision.activated, here.generation) == ("resolution", approve, 1 + approve)
    refusal(Code.WRONG_STATE, here.execute, review)


def test_a_pause_holds_activations_until_it_ends(desk):
    here = desk()
    here.execute(Pause(paused=True, actor="lead", reason="audit"))
    held, other = here.decide(coin(0.9)), here.decide(coin(0.8))
    assert (held.verdict, held.activated, here.generation) == ("accept", False, 1)
    refusal(Code.WRONG_STATE, here.execute, Adopt(compositions=(load_composition("peg_in_hole_paper"),)))
    here.execute(Pause(paused=False, actor="lead"))
    story = [(each.kind, each.proposal_id) for each in here.published[-3:]]
    assert story == [("resume", ""), ("activation", held.proposal_id), ("lapse", other.proposal_id)]
    assert here.label == "90%"


def test_rollbacks_walk_back_with_rising_generations_even_in_a_pause(desk):
    here = desk(rate=0.3)
    first = here.ledger.live().ecms
    here.decide(coin(0.6))
    here.decide(coin(0.9))
    here.execute(Pause(paused=True))
    assert (here.execute(Rollback()).generation, here.label) == (4, "60%")
    assert (here.execute(Rollback()).generation, here.ledger.live().ecms) == (5, first)
    assert "no release before it" in refusal(Code.UNKNOWN_GENERATION, here.execute, Rollback())
    assert "1 to 5" in refusal(Code.UNKNOWN_GENERATION, here.execute, Rollback(generation=2**63))


def test_a_rolled_back_ecm_is_quarantined_until_pardoned(desk):
    here = desk()
    queued = here.writer.propose(Offer([coin(0.9)]))
    ecm_id = here.decide(coin(0.9)).ecms[REACH].id
    here.execute(Rollback(actor="lead"))
    refusal(Code.QUARANTINED, here.open, coin(0.9))
    relabelled = linear_ecm(np.zeros((12, 1)), np.full(12, 0.9), ["d"], label="a fresh start").content
    refusal(Code.QUARANTINED, here.open, Candidate(REACH, content=relabelled))
    refusal(Code.QUARANTINED, here.writer.open_case, queued.id)
    assert ecm_id[:12] in refusal(Code.QUARANTINED, here.execute, Rollback(generation=2))
    again = FirstVersion(skill="spare", content=relabelled, label="v1")
    refusal(Code.QUARANTINED, here.execute, Adopt(skills=(again,)))
    assert here.decide(coin(0.9), dry_run=True).verdict == "accept"
    here.execute(Pardon(object_id=ecm_id[:12], actor="lead"))
    assert here.decide(coin(0.9)).activated


def test_adoption_never_replaces(desk):
    here = desk()
    refusal(Code.ALREADY_EXISTS, here.execute, shipped_release("tester"))
    refusal(Code.ALREADY_EXISTS, here.execute, Adopt(compositions=(load_composition("peg_in_hole"),)))
    spare = FirstVersion(skill="spare", content=BETTER.read_bytes(), label="v1")
    refusal(Code.BAD_PARAMETER, here.execute, Adopt(skills=(spare.model_copy(update={"skill": "a b"}),)))
    assert here.execute(Adopt(skills=(spare,))).generation == 2
    assert list(here.ledger.live().ecms) == [*here.ledger.release(1).ecms, "spare"]


@pytest.mark.parametrize(
    ("candidates", "fields", "code", "cause"),
    [
        ([Candidate("peg_in_hole/raech", str(BETTER))], {}, Code.UNKNOWN_SKILL, "valid choices: peg_in_hole/reach, "),
        ([Candidate(REACH, content=edited(BETTER, task="pick"))], {}, Code.CONTRACT_MISMATCH, "for task 'pick'"),
        ([Candidate(REACH)], {}, Code.BAD_PARAMETER, "either a path or"),
        ([], {}, Code.BAD_PARAMETER, "needs a composition, or a file"),
        ([coin(0.9), coin(0.8)], {}, Code.BAD_PARAMETER, "twice"),
        ([coin(0.9)], {"selector": "hybird"}, Code.BAD_PARAMETER, "did you mean 'hybrid'"),
        ([], {"composition": load_composition("peg_in_hole_paper")}, Code.UNKNOWN_COMPOSITION, "adopt"),
    ],
)
def test_a_bad_offer_stores_nothing(desk, candidates, fields, code, cause):
    here = desk()
    before = sorted(here.library.objects.folder.iterdir())
    assert cause in refusal(code, here.open, *candidates, **fields)
    assert sorted(here.library.objects.folder.iterdir()) == before
    assert here.ledger.proposals("queued", "probing") == []


def test_a_library_has_one_writer(desk):
    here = desk()
    refusal(Code.LIBRARY_LOCKED, Library, here.library.folder, writable=True)
    with Library(here.library.folder) as reader:
        refusal(Code.LIBRARY_DAMAGED, reader.ledger.mark_live, 1)


def test_a_damaged_file_is_never_used_and_a_new_copy_mends_it(desk):
    here = desk()
    (here.library.objects.folder / here.ledger.live().ecms[REACH].id).write_bytes(coin(0.0).content)
    assert "is damaged" in refusal(Code.LIBRARY_DAMAGED, here.open, coin(0.9, "peg_in_hole/lift"))
    here.library.objects.put(coin(0.6).content)
    assert here.decide(coin(0.9)).activated


def test_a_file_that_was_damaged_while_it_waited_cannot_be_approved(desk):
    here = desk(robot="external")
    verdict = here.decide(coin(0.9))
    (here.library.objects.folder / verdict.ecms[REACH].id).write_bytes(b"")
    approval = Review(proposal_id=verdict.proposal_id, approve=True, actor="lead")
    assert "is damaged" in refusal(Code.LIBRARY_DAMAGED, here.execute, approval)
    here.library.objects.put(coin(0.9).content)
    assert here.execute(approval).generation == 2


def test_a_case_parses_each_ecm_once_and_only_those_that_it_needs(desk, monkeypatch):
    here, parsed = desk(), []
    here.execute(Adopt(skills=(FirstVersion(skill="spare", content=BETTER.read_bytes(), label="v1"),)))
    here.decide(coin(0.9))
    proposal = here.writer.propose(Offer([coin(0.8)]))
    monkeypatch.setattr(ecm_format, "parse_ecm", lambda content, source, _: parsed.append(source) or parse_ecm(content))
    case = here.writer.open_case(proposal.id)
    assert parsed == []
    needed = {ecm.id for each in case.matchups for arm in (each.reference, each.candidate) for ecm in arm.ecms.values()}
    assert sorted(parsed) == sorted(f"ECM {each[:12]}" for each in needed)


def test_a_newer_library_is_refused_by_name(desk):
    here = desk()
    here.library.close()
    with sqlite3.connect(here.library.folder / "ledger.sqlite") as connection:
        connection.execute("PRAGMA user_version = 7")
    assert "library format 7" in refusal(Code.BAD_FILE, Library, here.library.folder)
