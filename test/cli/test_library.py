import hashlib
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from command_line import run
from skill_marshal_core.api.connection import LocalLink
from skill_marshal_core.api.governor import Governor
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation.evidence import Evidence
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
from skill_marshal_core.governance.attempts import dry_run_case
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.governance.saved_settings import read_settings, write_settings
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.replica import write_replica
from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.sim.versions import software
from small import adopt_pair, constant, decide
from support import refusal, untar

KEPT = Path(__file__).with_name("library_0.1.0.tar.gz")
"""`library export` of a library that version 0.1.0 made. Never make it again: a later format gets a file beside it."""


def unpack(archive, folder):
    untar(archive, folder)
    return folder / "library"


def stored(folder, action):
    return folder / "objects" / hashlib.sha256(constant(action)).hexdigest()


def tamper(folder, sql):
    with closing(sqlite3.connect(folder / "ledger.sqlite")) as ledger:
        ledger.executescript(sql)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """0.1 was live and is the anchor, 0.2 was rejected, 0.3 was rolled back, 0.4 is live and 0.5 is queued."""
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "library"
    adopt_pair(folder)
    for action, selector in ((0.1, "naive"), (0.2, "freeze"), (0.3, "naive")):
        decide(folder, action, selector)
    assert run("rollback")[0] == run("anchor", 2)[0] == 0
    decide(folder, 0.4)
    with Library(folder, writable=True) as library:
        library.ledger.set_fact("attempts", "one", 3)
        MonitoredWriter(library, Settings()).propose(
            Offer([Candidate("one", content=constant(0.5))], selector="freeze")
        )
    return folder


def test_a_library_of_the_first_release_opens_whole(tmp_path):
    folder = unpack(KEPT, tmp_path)
    counts = {"releases": 4, "proposals": 5, "decisions": 8, "episodes": 3, "files": 8}
    assert run("library", "verify") == (0, {"ok": True, "counts": counts, "faults": []})
    status, history = run("status")[1], run("history")[1]
    assert (status["generation"], len(status["queue"]), len(status["quarantine"])) == (4, 1, 1)
    assert [each["origin"] for each in history["releases"]] == ["adoption", "update", "rollback", "update"]
    evidence = [Evidence.model_validate(each["evidence"]) for each in history["decisions"] if each["kind"] == "verdict"]
    assert [each.software["mujoco"] for each in evidence if each.comparisons] == ["4.2.0"] * 2
    assert read_settings(folder).episodes == 4
    assert decide(folder, 0.9).generation == 5 and run("rollback", 1)[1]["generation"] == 6


@pytest.mark.parametrize("command", ["status", "rollback", "library verify", "library gc", "library export a.tgz"])
def test_a_newer_format_is_refused_by_name_and_left_alone(folder, command):
    tamper(folder, "PRAGMA user_version = 7")
    before = (folder / "ledger.sqlite").read_bytes()
    code, result = run(*command.split())
    assert code == 2 and "library format 7; this version reads 3" in result["message"]
    assert (folder / "ledger.sqlite").read_bytes() == before


def test_after_a_simulator_upgrade_old_evidence_is_readable_and_not_reused(tmp_path, monkeypatch, request):
    folder, upgrade = tmp_path / "library", tmp_path / "site" / "mujoco-99.0.dist-info"
    upgrade.mkdir(parents=True)
    (upgrade / "METADATA").write_text("Metadata-Version: 2.1\nName: mujoco\nVersion: 99.0\n")
    adopt_pair(folder)
    request.addfinalizer(software.cache_clear)
    with Engines(workers=1) as engines:
        old, again = (decide(folder, 0.1, "full_reval", engines, episodes=2, approval="always") for _ in range(2))
        monkeypatch.syspath_prepend(upgrade.parent)
        software.cache_clear()
        new = decide(folder, 0.1, "full_reval", engines, episodes=2)
    assert [each.evidence["steps"] for each in (old, again, new)] == [16, 0, 16]
    assert new.evidence["software"]["mujoco"] == "99.0" != old.evidence["software"]["mujoco"]
    assert run("history")[1]["decisions"][1] == old.model_dump(mode="json")
    assert run("explain", old.id, "-o", tmp_path / "old.html")[0] == 0
    assert old.evidence["software"]["mujoco"] in (tmp_path / "old.html").read_text()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: stored(folder, 0.1).write_bytes(b"rot"), "(generation 2 needs it)"),
        (lambda folder: stored(folder, 0.5).unlink(), "(proposal x"),
        (lambda folder: tamper(folder, "DELETE FROM releases WHERE generation = 3"), "generation 3 is missing"),
        (lambda folder: tamper(folder, "DELETE FROM decisions WHERE number = 3"), "with no verdict"),
        (lambda folder: tamper(folder, "DELETE FROM decisions WHERE number = 1"), "generation 1 has no decision"),
        (lambda folder: tamper(folder, "DELETE FROM proposals WHERE number = 2"), "has a decision, and is missing"),
        (lambda folder: tamper(folder, "UPDATE decisions SET body = '{' WHERE number = 2"), "entry 2 of the decisions"),
        (lambda folder: tamper(folder, "DELETE FROM facts WHERE key = 'pair'"), "pair has no anchor"),
    ],
    ids=range(8),
)
def test_verify_names_each_kind_of_damage(folder, damage, cause):
    assert run("library", "verify")[0] == 0
    damage(folder)
    code, result = run("library", "verify")
    assert (code, result["ok"]) == (4, False) and cause in result["faults"][0]


def test_an_export_unpacks_to_the_same_library_and_a_lost_file_does_not_stop_it(folder, tmp_path):
    write_settings(folder, Settings(tau=2))
    assert run("library", "export", "backup.tar.gz")[0] == 0
    copy = unpack("backup.tar.gz", tmp_path / "elsewhere")
    for command in (["status"], ["history"], ["library", "verify"]):
        assert run(*command, "--library", copy) == run(*command)
    assert read_settings(copy).tau == 2
    good = (tmp_path / "backup.tar.gz").read_bytes()
    stored(folder, 0.2).write_bytes(b"rot")
    code, result = run("library", "export", "backup.tar.gz")
    assert (code, len(result["missing"])) == (4, 1) and [p.read_bytes() for p in tmp_path.glob("backup.*.tar.gz")] == [
        good
    ]
    assert Path(result["earlier"]).read_bytes() == good and not run("library", "export", "backup.tar.gz")[1]["earlier"]
    rest = unpack("backup.tar.gz", tmp_path / "rest")
    assert {p.name for p in (copy / "objects").iterdir()} - {p.name for p in (rest / "objects").iterdir()} == {
        stored(folder, 0.2).name
    }
    assert run("library", "export", "nowhere/backup.tar.gz")[0] == run("library", "export", "backup.zip")[0] == 2


def test_gc_removes_only_what_nothing_needs_with_or_without_a_governor(folder):
    before = set((folder / "objects").iterdir())
    assert {stored(folder, action) for action in (0, 0.1, 0.2, 0.3, 0.4, 0.5)} < before
    stored(folder, 0.9).write_bytes(constant(0.9))
    (folder / "probes").mkdir(exist_ok=True)
    (folder / "probes" / "old.json").write_text("{}")
    expected = {"files": 1, "probes": 1, "freed": len(constant(0.9)) + 2, "kept": len(before)}
    assert run("library", "gc", "--dry-run") == run("library", "gc") == (0, expected)
    assert set((folder / "objects").iterdir()) == before and run("library", "verify")[0] == 0
    stored(folder, 0.9).write_bytes(constant(0.9))
    with closing(Governor(folder, Settings())):
        assert run("library", "gc")[1]["files"] == 1
    assert set((folder / "objects").iterdir()) == before


def test_a_pulled_copy_makes_the_governors_case_and_cannot_be_governed(folder, tmp_path, capsys, monkeypatch):
    write_settings(folder, Settings(selector="freeze", tau=2, workers=64))
    assert run("library", "pull", "ci")[1]["generation"] == 5
    assert run("library", "verify", "--library", "ci")[0] == run("status", "--library", "ci")[0] == 0

    def case(path):
        with Library(path) as library:
            found = dry_run_case(library, Settings(), Offer([Candidate("one", content=constant(0.6))]))
        arms = [(each.against, each.generation, each.reference.ecms["one"].id) for each in found.matchups]
        return found.proposal.attempt, arms

    assert case(tmp_path / "ci") == case(folder) and case(folder)[0] == 4
    assert ("anchor", 2, stored(folder, 0.1).name) in case(folder)[1]

    monkeypatch.setitem(software("native"), "mujoco", "99.0")
    check = ("check", stored(folder, 0.3), "--skill", "one", "--library", "ci")
    code, decision = run(*check, "--margin", 7)
    settings, warnings = decision["evidence"]["settings"], capsys.readouterr().err
    assert (code, decision["generation"], settings["tau"], settings["margin"], settings["workers"]) == (1, 5, 2, 7, 0)
    assert "in quarantine" in warnings and "mujoco is 99.0 here" in warnings
    assert run(*check, "--selector", "naive")[0] == 0
    for command in (("propose", *check[1:]), ("rollback", "--library", "ci")):
        assert "is a pulled copy" in run(*command)[1]["message"]


def test_a_pull_updates_an_earlier_one_and_overwrites_nothing_else(folder, tmp_path):
    run("library", "pull", "ci")
    decide(folder, 0.6)
    refusal(Code.BAD_FILE, write_replica, tmp_path / "ci", LocalLink(folder).snapshot(), lambda _: b"wrong")
    assert run("status", "--library", "ci")[1]["generation"] == 5
    assert run("library", "pull", "ci")[1]["fetched"] == 1 and run("status", "--library", "ci")[1]["generation"] == 6
    for taken in (folder, tmp_path, stored(folder, 0)):
        assert run("library", "pull", taken)[0] == 2
    assert run("library", "verify")[1]["counts"]["releases"] == 6
