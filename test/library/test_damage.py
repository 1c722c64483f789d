"""Damage is never mistaken for a fresh start, and one lost file does not stop the rest."""

import shutil

import pytest

from coins import Desk, coin
from command_line import printed, run
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.governance.changes import Pause, Review
from skill_marshal_core.governance.intake import Offer
from skill_marshal_core.governance.saved_settings import write_settings
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.library import Library
from small import adopt_pair, constant, decide
from support import REACH, refusal


def blank(path):
    path.unlink()
    Ledger(path, writable=True).close()


@pytest.mark.parametrize(
    "damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b""), blank], ids=range(3)
)
def test_an_empty_ledger_beside_stored_files_is_a_fault(tmp_path, damage):
    folder = tmp_path / "library"
    adopt_pair(folder)
    files = set((folder / "objects").iterdir())
    damage(folder / "ledger.sqlite")
    for command in ("adopt --shipped", "library gc", "status", "library verify"):
        code, result = run(*command.split())
        assert (code, result["error"]) == (4, "LIBRARY_DAMAGED") and "missing or empty" in result["message"]
    assert set((folder / "objects").iterdir()) == files


def test_a_first_adoption_that_was_cut_short_is_no_fault(tmp_path):
    with Library(tmp_path / "library", writable=True) as library:
        library.store([constant(0)])
    adopt_pair(tmp_path / "library")
    assert run("status")[1]["generation"] == 1


def test_lost_settings_do_not_become_the_defaults_and_never_stop_a_rollback(tmp_path):
    folder, new = tmp_path / "library", tmp_path / "new"
    adopt_pair(folder)
    decide(folder, 0.1)
    write_settings(folder, Settings(selector="naive", approval="always"))
    assert run("anchor", 1)[0] == 0
    (folder / "settings.json").write_text("{")
    assert run("pause")[0] == 4 and run("rollback")[1]["generation"] == 3
    (folder / "settings.json").unlink()
    new.write_bytes(constant(0.2))
    assert run("propose", new, "--skill", "one")[1]["reason"].startswith("accept: it awaits approval")


@pytest.fixture
def lost(tmp_path):
    """A desk whose live `reach` has lost its file."""
    here = Desk(tmp_path / "library", allowed_selectors=("certified", "naive"))
    (here.library.objects.folder / here.ledger.live().ecms[REACH].id).unlink()
    yield here
    here.library.close()


def test_status_names_the_skill_and_the_same_file_mends_it(lost):
    assert list(run("status")[1]["damaged"]) == [REACH] and f"DAMAGED: {REACH}" in printed("status")[1]
    assert REACH in refusal(Code.LIBRARY_DAMAGED, lost.open, coin(0.9, "peg_in_hole/lift"))
    assert "mended" in lost.ledger.verdict(lost.writer.propose(Offer([coin(0.6)])).id).reason
    assert (run("status")[1]["damaged"], lost.generation, run("library", "verify")[0]) == ({}, 1, 0)


def test_a_new_version_replaces_it_once_a_person_has_seen_what_was_not_compared(lost):
    assert "minimum success rate" in lost.decide(coin(0.0)).reason
    decision = lost.decide(coin(0.9))
    assert (decision.verdict, decision.activated) == ("accept", False) and f"damaged file of {REACH}" in decision.reason
    lost.execute(Review(proposal_id=decision.proposal_id, approve=True, actor="lead"))
    assert (lost.label, run("status")[1]["damaged"]) == ("90%", {})


def test_a_selector_that_compares_nothing_replaces_it_at_once(lost):
    assert lost.decide(coin(0.9), selector="naive").activated


def test_a_writer_whose_ledger_was_replaced_refuses_to_go_on(lost):
    path = lost.ledger.path
    shutil.copy(path, path.with_name("backup")).replace(path)
    assert "restart the governor" in refusal(Code.LIBRARY_DAMAGED, lost.execute, Pause(paused=True))
