"""A rollback never waits, and never claims what did not happen."""

import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from coins import coin
from skill_marshal_core.composition.spec import load_composition
from skill_marshal_core.errors import Code
from skill_marshal_core.fleet.roster import Heard, list_robots
from skill_marshal_core.fleet.uptake import await_uptake
from skill_marshal_core.governance.changes import Adopt, FirstVersion, Review, Rollback
from skill_marshal_core.governance.intake import Offer
from skill_marshal_core.library import objects
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.objects import ObjectStore
from small import adopt_pair, decide
from support import REACH, refusal

LIFT, OTHER = "peg_in_hole/lift", "stack/reach"
PEG = load_composition("peg_in_hole")


def labels(here, *skills):
    return [here.ledger.live().ecms[skill].label for skill in skills]


@pytest.mark.parametrize(
    "damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"rot")], ids=["missing", "damaged"]
)
@pytest.mark.parametrize("fields", [{}, {"skill": REACH}, {"dry_run": True}], ids=str)
def test_it_checks_the_files_that_would_return(desk, damage, fields):
    here = desk(selector="naive")
    here.decide(coin(0.9))
    damage(here.library.objects.folder / here.ledger.release(1).ecms[REACH].id)
    assert REACH in refusal(Code.BAD_FILE, here.execute, Rollback(**fields))
    assert (here.generation, here.ledger.facts("quarantine")) == (2, {})


@pytest.mark.parametrize("skill", ["", REACH])
def test_a_lost_file_that_it_does_not_bring_back_does_not_stop_it(desk, skill):
    here = desk(selector="naive")
    here.decide(coin(0.9))
    for use in (REACH, OTHER, "stack"):
        (here.library.objects.folder / here.ledger.live().files()[use]).unlink()
    assert f"still missing: {OTHER}, stack" in here.execute(Rollback(skill=skill)).reason


def test_a_dry_run_lists_what_the_real_one_then_does(desk):
    here = desk(selector="naive")
    update = here.decide(coin(0.9))
    here.execute(Adopt(compositions=(load_composition("peg_in_hole_paper"),)))
    dry = here.execute(Rollback(generation=1, dry_run=True))
    assert (dry.activated, here.generation, len(here.published), here.ledger.facts("quarantine")) == (False, 3, 3, {})
    real = here.execute(Rollback(generation=1))
    assert dry.evidence == real.evidence and real.evidence["quarantined"] == here.ledger.facts("quarantine")
    for each in (dry, real):
        assert update.ecms[REACH].id[:12] in each.reason and "removed: peg_in_hole_paper" in each.reason


def test_one_skill_returns_with_what_was_proposed_with_it_and_the_rest_stays(desk):
    here = desk(rate=0.2, tau=50)
    edit = PEG.model_copy(update={"repeat": 2})
    here.decide(coin(0.9), coin(0.95, LIFT), composition=edit)
    here.decide(coin(0.9, OTHER))
    here.ledger.set_fact("anchors", "stack", [1, 3])
    here.ledger.set_fact("anchors", "peg_in_hole", [1, 2])
    decision = here.execute(Rollback(skill=LIFT))
    assert labels(here, REACH, LIFT, OTHER) == ["first", "first", "90%"] and "never probed" not in decision.reason
    assert here.ledger.live().compositions["peg_in_hole"] == PEG.id and len(here.ledger.facts("quarantine")) == 3
    assert [here.ledger.fact("anchors", name) for name in ("peg_in_hole", "stack")] == [[1], [1, 3]]
    assert "no previous version" in refusal(Code.UNKNOWN_GENERATION, here.execute, Rollback(skill=LIFT))
    assert (here.execute(Rollback()).evidence["to"], labels(here, OTHER)) == (1, ["first"])


@pytest.mark.parametrize("approval", ["never", "always"])
def test_a_mix_that_was_never_probed_is_named_and_under_approval_needs_force(desk, approval):
    here = desk(selector="naive", approval=approval)
    for candidate in (coin(0.9), coin(0.9, LIFT)):
        if not (decision := here.decide(candidate)).activated:
            here.execute(Review(proposal_id=decision.proposal_id, approve=True, actor="lead"))
    if approval == "always":
        assert "--force" in refusal(Code.WRONG_STATE, here.execute, Rollback(skill=REACH))
        assert "needs --force" in here.execute(Rollback(skill=REACH, dry_run=True)).reason
    decision = here.execute(Rollback(skill=REACH, force=approval == "always"))
    assert "never probed in peg_in_hole" in decision.reason and labels(here, REACH, LIFT) == ["first", "90%"]
    refusal(Code.BAD_PARAMETER, here.execute, Rollback(skill=LIFT, generation=1))
    refusal(Code.UNKNOWN_SKILL, here.execute, Rollback(skill="nothing"))


@pytest.mark.parametrize("step", ["propose", "open", "conclude", "approve", "adopt"])
def test_it_does_not_wait_for_any_read_or_write_of_a_skill_file(desk, monkeypatch, step):
    """A rollback is tried from another thread each time that the step touches the file. It would hang on a lock."""
    here, new, tried = desk(selector="naive", approval="always"), coin(0.9), []
    here.execute(Adopt(compositions=(load_composition("peg_in_hole_paper"),)))
    steps = {
        "propose": lambda _: here.writer.propose(Offer([new])),
        "open": lambda proposal: here.writer.open_case(proposal.id),
        "conclude": lambda case: here.writer.conclude(case, here.judge(case)),
        "approve": lambda verdict: here.execute(Review(proposal_id=verdict.proposal_id, approve=True, actor="lead")),
        "adopt": lambda _: here.execute(Adopt(skills=(FirstVersion(skill="spare", content=new.content, label="v1"),))),
    }
    hashes, result = {"digest": objects.digest, "file_digest": objects.file_digest}, None

    def during_a_rollback(hash_of, file):
        found = hash_of(file)
        if found == hashes["digest"](new.content) and threading.current_thread() is threading.main_thread():
            tried.append(pool.submit(here.execute, Rollback(dry_run=True)).result(20))
        return found

    pool = ThreadPoolExecutor()
    monkeypatch.setattr(ObjectStore, "ecm", lambda *_: pytest.fail("the governor opened an ECM"))
    for name, run in steps.items():
        for key, plain in hashes.items():
            monkeypatch.setattr(objects, key, functools.partial(during_a_rollback, plain) if name == step else plain)
        result = run(result)
    assert tried and all(each.kind == "rollback" for each in tried)


def heard(generation, ago=0, **fields):
    return lambda: Heard(generation=generation, last_heard=time.time() - ago, **fields)


@pytest.mark.parametrize(
    ("asked", "robots", "taken", "words"),
    [
        (2, [heard(2)], True, "has taken it"),
        (2, [heard(1, load_error="the disk is full")], False, "generation 1: the disk is full"),
        (2, [heard(9)], False, "NOT taken"),
        (2, [], None, "not known"),
        (2, [heard(2, ago=60)], None, "not known"),
        (3, [heard(2)], False, "NOT live"),
        (2, [heard(2), heard(2)], True, "2 of 2 robots"),
        (2, [heard(2), heard(1)], False, "1 of 2 robots have taken it; r1 has NOT, since it has not loaded"),
        (2, [heard(2), heard(1, ago=60)], None, "r1 has NOT, since it is out of touch"),
    ],
)
def test_it_says_whether_the_robots_have_taken_it(tmp_path, asked, robots, taken, words):
    adopt_pair(tmp_path)
    decide(tmp_path, 0.1)
    with Library(tmp_path) as library:
        listed = list_robots(library.ledger, {f"r{number}": each() for number, each in enumerate(robots)})
    uptake = await_uptake(asked, lambda: (2, listed), 0)
    assert uptake.taken is taken and words in uptake.detail
