"""Bytes that are not UTF-8, escapes and line breaks, in arguments and in files' names."""

from contextlib import closing, nullcontext
from pathlib import Path

import pytest

from command_line import printed, run
from skill_marshal_core.api.governor import Governor
from skill_marshal_core.cli import watch
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.governance.saved_settings import write_settings
from small import PAIR, adopt_pair, constant, decide

LATIN, STORED = "caf\udce9", r"caf\udce9"
FORGERY = "x\x1b[2J\nforged"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A library whose own path is not UTF-8."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SKILL_MARSHAL_LIBRARY", str(folder := tmp_path / LATIN))
    adopt_pair(folder)
    write_settings(folder, Settings(selector="naive"))
    return folder


@pytest.mark.parametrize("governed", [False, True])
def test_a_latin_1_byte_stops_no_change_and_is_stored_as_an_escape(folder, governed):
    Path(f"{LATIN}.safetensors").write_bytes(constant(0.1))
    who = ("--actor", LATIN, "--reason", LATIN)
    with closing(Governor(folder, Settings(selector="naive"))) if governed else nullcontext():
        code, verdict = run("propose", f"{LATIN}.safetensors", "--skill", "one", "--wait", *who)
        assert (code, verdict["ecms"]["one"]["label"], verdict["actor"]) == (0, STORED, STORED)
        code, rollback = run("rollback", *who)
        assert (code, rollback["generation"], rollback["actor"]) == (0, 3, STORED) and STORED in rollback["reason"]
        assert run("adopt", f"{LATIN}.safetensors", "--skill", "three", "--label", LATIN)[1]["error"] == "QUARANTINED"
        for arguments in (
            ("approve", LATIN),
            ("pardon", LATIN),
            ("retire", LATIN),
            ("explain", LATIN),
            ("rollback", "--skill", LATIN),
            ("propose", f"{LATIN}.yaml"),
            ("propose", "--also", f"{LATIN}={LATIN}.safetensors"),
            ("propose", f"{LATIN}.safetensors", "--skill", LATIN),
            ("propose", f"{LATIN}.safetensors", "--skill", "two", "--selector", LATIN),
        ):
            code, error = run(*arguments)
            assert code == 2 and STORED in error["message"], arguments
    assert printed("library", "export", f"{LATIN}.tgz")[1].startswith(f"wrote {STORED}.tgz")
    assert Path(f"{LATIN}.tgz").is_file()


def test_no_text_steers_the_terminal_or_starts_a_line(folder, capsys):
    Path("new").write_bytes(constant(0.1))
    Path(f"{FORGERY}.yaml").write_text(PAIR + "oops: 1")
    who, shown = ("--actor", FORGERY, "--reason", FORGERY), ""
    for arguments in (
        ("propose", "new", "--skill", "one", "--label", FORGERY, *who),
        ("status",),
        ("rollback", *who),
        ("propose", "new", "--skill", "one"),
        ("pause", *who),
        ("history",),
        ("watch", "--once"),
        ("propose", f"{FORGERY}.yaml"),
        ("library", "pull", FORGERY),
        ("retire", FORGERY),
    ):
        shown = printed(*arguments)[1] + capsys.readouterr().err
        assert "\x1b" not in shown and "\nforged" not in shown, arguments
        assert arguments[:2] == ("propose", "new") or "forged" in shown, arguments
    assert run("history")[1]["decisions"][-1]["actor"] == FORGERY


def test_into_a_pipe_watch_prints_a_row_only_when_it_changes(folder, monkeypatch):
    steps = [lambda: decide(folder, 0.1), lambda: None, lambda: run("pause", "--actor", "lead")]

    def sleep(_):
        if not steps:
            raise KeyboardInterrupt
        steps.pop(0)()

    monkeypatch.setattr(watch, "time", type("Clock", (), {"sleep": sleep}))
    lines = printed("watch")[1].splitlines()
    assert [" ".join(line.split()[:2]) for line in lines] == [
        *("generation 1", "governor: not", "monitor: off;", "release: 1", "decision: adoption"),
        *("generation 2", "release: 2", "decision: accept"),
        *("generation 2,", "decision: pause"),
    ]
