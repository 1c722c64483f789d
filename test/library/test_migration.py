"""A library that commit 91626c5 wrote. Never make the archive again: a later format gets one beside it.

It holds a rollback, an update that is being monitored, an accept that awaits approval under `--set tau=50`, an
inconclusive proposal and a queued one. Its episodes are coins.
"""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from coins import CoinEngine
from command_line import run
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation.judge import judge
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.stream import stream_seeds
from skill_marshal_core.fleet.monitor import watch
from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
from skill_marshal_core.governance.changes import Extend
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.governance.saved_settings import library_settings
from skill_marshal_core.library import migrations
from skill_marshal_core.library.library import Library
from support import linear_ecm, refusal, untar


@pytest.fixture
def folder(tmp_path):
    untar(Path(__file__).with_name("library_91626c5.tar.gz"), tmp_path)
    return tmp_path / "library"


def rows(path, *tables):
    with closing(sqlite3.connect(path)) as db:
        return [db.execute(sql).fetchall() for sql in ("PRAGMA user_version", *(f"SELECT * FROM {t}" for t in tables))]


def test_reading_changes_nothing_and_the_first_writer_migrates_after_a_backup(folder):
    ledger, tables = folder / "ledger.sqlite", ("releases", "decisions", "episodes")
    before, kept = ledger.read_bytes(), rows(ledger, *tables)
    shown = [run("status"), run("history"), run("library", "verify")]
    assert ledger.read_bytes() == before and shown[2][0] == 0
    assert shown[1][1]["releases"][-1]["episodes"] == {"aborted": 1, "failure": 1, "success": 1}
    Library(folder, writable=True).close()
    assert (folder / "ledger.format-1.sqlite").read_bytes() == before
    assert rows(ledger, *tables) == [[(migrations.FORMAT,)], *kept[1:]]
    assert [run("status"), run("history"), run("library", "verify")] == shown


def test_a_migration_that_fails_leaves_the_old_format_whole(folder, monkeypatch):
    def fail(db, _):
        db.execute("INSERT INTO nowhere VALUES (1)")

    before = rows(folder / "ledger.sqlite", "sqlite_master", "proposals", "facts")
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "STEPS", (*migrations.STEPS, fail))
        refusal(Code.LIBRARY_DAMAGED, Library, folder, writable=True)
    assert rows(folder / "ledger.sqlite", "sqlite_master", "proposals", "facts") == before
    assert run("pause")[0] == 0


def test_settings_that_may_have_changed_since_a_verdict_are_not_taken_for_its_own(folder):
    (folder / "settings.json").touch()
    waiting = run("status")[1]["to_review"][0]
    assert "judged with tau at 50, which is now 5" in run("approve", waiting)[1]["message"]


def test_what_was_open_goes_on_and_the_new_rules_cover_the_past(folder):
    os.utime(folder / "settings.json", (1, 1))
    waiting, inconclusive, queued = (each["id"] for each in run("status")[1]["waiting"])
    assert run("approve", waiting)[1]["generation"] == 5
    with Library(folder, writable=True) as library:
        writer, engine = MonitoredWriter(library, library_settings(library)), CoinEngine()
        assert watch(library.ledger, library.objects, writer.settings).state == "watching"
        stored = len(library.ledger.verdict(inconclusive).evidence["comparisons"][0]["seeds"])
        writer.execute(Extend(proposal_id=inconclusive, pairs=100))
        for proposal in (inconclusive, queued):
            case = writer.open_case(proposal)
            assert writer.conclude(case, judge(case, Prober(engine, "native", None))).activated
        stream = library.ledger.proposal(inconclusive).stream
        assert engine.asked[0][0] == stream_seeds(stream, stored, stored + 1)[0]
        twin = linear_ecm(np.zeros((12, 1)), np.full(12, 0.1), ["d"], label="a fresh start")
        refusal(Code.QUARANTINED, writer.propose, Offer([Candidate("one", content=twin.content)]))
