import json
import signal
import sys
import threading
import weakref
from contextlib import closing

import pytest

import skill_marshal_core
from command_line import printed, run, until_ctrl_c
from skill_marshal_core.api import unix_socket
from skill_marshal_core.api.connection import LocalLink
from skill_marshal_core.api.governor import Governor
from skill_marshal_core.cli.propose import _cancelling
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.governance.saved_settings import write_settings
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import EpisodeRecord
from small import PAIR, adopt_pair, constant, decide
from support import eventually, refusal


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, action in (("new", 0.1), ("newer", 0.2)):
        (tmp_path / f"{name}.safetensors").write_bytes(constant(action))
    (tmp_path / "pair.yaml").write_text(PAIR.replace("max_steps: 2", "max_steps: 3"))
    adopt_pair(tmp_path / "library")
    return tmp_path / "library"


NEW = ("new.safetensors", "--skill", "one")


def test_with_no_governor_it_decides_on_several_skills_and_an_edit_at_once(folder):
    more = ("--also", "two=newer.safetensors", "--composition", "pair.yaml")
    code, decision = run("propose", *NEW, *more, "--selector", "naive", "--actor", "trainer", "--reason", "more data")
    assert (code, decision["verdict"], decision["generation"], decision["activated"]) == (0, "accept", 2, True)
    live = run("status")[1]["release"]
    assert (live["proposed_by"], live["reason"]) == ("trainer", "more data")
    assert list(live["changes"]) == ["one", "two", "pair"]
    with Library(folder, writable=True) as library:
        release = library.active()
        assert library.objects.get(release.ecms["two"].id) == constant(0.2)
        assert library.objects.composition(release.compositions["pair"]).phases[0].max_steps == 3


def test_with_no_governor_it_keeps_the_last_governors_terms(folder):
    write_settings(folder, Settings(selector="naive", robot="external"))
    code, decision = run("propose", *NEW)
    assert (code, decision["selector"], decision["activated"]) == (0, "naive", False)
    assert run("status")[1]["to_review"] == [decision["proposal_id"]]
    assert run("approve", decision["proposal_id"], "--actor", "lead")[1]["generation"] == 2
    assert run("history")[1]["releases"][-1]["decided_by"] == "lead"


def test_a_dry_run_leaves_the_queue_alone_and_set_touches_no_other_proposal(folder, monkeypatch):
    # However late the older proposal is taken up, the new one must not pass it.
    resume = Governor.resume
    monkeypatch.setattr(Governor, "resume", lambda self: (threading.Event().wait(0.5), resume(self)))
    write_settings(folder, settings := Settings(selector="naive", allowed_selectors=("naive",)))
    with Library(folder, writable=True) as library:
        left = MonitoredWriter(library, settings).propose(Offer([Candidate("two", content=constant(0.2))])).id
    for dry in (("--dry-run",), ("--selector", "freeze")):
        assert run("propose", *NEW, *dry)[1]["kind"] == "dry_run" and run("status")[1]["queue"] == [left]
    decision = run("propose", *NEW, "--set", "approval=always")[1]
    status = run("status")[1]
    assert (status["ecms"]["two"]["id"] != status["ecms"]["one"]["id"], status["generation"]) == (True, 2)
    assert status["to_review"] == [decision["proposal_id"]]


def test_each_command_that_changes_the_library_runs_on_real_probes(folder):
    quick = ("--set", "max_pairs=1", "--set", "episodes=1", "--set", "workers=1")
    code, first = run("propose", *NEW, *quick)
    assert code == 3 and f"extend {first['proposal_id']}" in first["reason"]
    code, more = run("extend", first["proposal_id"][:8], "--pairs", 2, "--actor", "lead", "--reason", "close")
    assert (code, more["evidence"]["steps"], len(more["evidence"]["comparisons"][0]["seeds"])) == (3, 16, 3)
    assert run("explain", first["proposal_id"][:8])[1]["decision_id"] == more["id"]
    folder.with_name("task.yaml").write_text("base: peg_in_hole\nhorizon: 3")
    revised = run("revise", "task.yaml", "--actor", "lead")[1]
    assert revised["evidence"]["success"]["pair"]["new"] == {"successes": 0, "episodes": 30, "error": ""}
    assert run("withdraw", first["proposal_id"])[1]["error"] == "WRONG_STATE"
    assert run("retire", "pair")[1]["generation"] == 3 == run("rollback", "--dry-run")[1]["generation"]
    assert run("rollback")[1]["robot"]["taken"] is None
    history = run("history")[1]
    kinds = ["verdict", "extension", "extended_verdict", "revision", "lapse", "retirement", "rollback"]
    assert [each["kind"] for each in history["decisions"][1:]] == kinds
    assert [each["origin"] for each in history["releases"]] == ["adoption", "revision", "retirement", "rollback"]


def test_the_python_functions_give_the_commands_json(folder, monkeypatch):
    monkeypatch.setenv("SKILL_MARSHAL_LIBRARY", "elsewhere")
    probed = skill_marshal_core.probe("pair", episodes=2, library=folder, cache=False)
    checked = skill_marshal_core.check(
        "new.safetensors", skill="one", library=folder, selector="full_reval", episodes=2
    )
    for result, command, varying in (
        (probed, ("probe", "pair", "--episodes", 2, "--no-cache"), {"seconds", "start_up_seconds"}),
        (
            checked,
            ("check", *NEW, "--selector", "full_reval", "--episodes", 2),
            {"id", "time", "proposal_id", "evidence"},
        ),
    ):
        shown = run(*command, "--library", folder)[1]
        assert all(hasattr(result, key) for key in shown)
        assert result.model_dump(mode="json", exclude=varying) == {k: v for k, v in shown.items() if k not in varying}
    assert (probed.steps, checked.verdict, checked.kind) == (8, "accept", "dry_run")
    assert "episodes" in refusal(Code.BAD_PARAMETER, skill_marshal_core.probe, "pair", episodes=0, library=folder)
    assert "did you mean 'tau'" in refusal(Code.BAD_PARAMETER, skill_marshal_core.check, *NEW[::2], folder, taus=1)


def test_through_a_governor_it_answers_at_once_or_waits(folder):
    with closing(Governor(folder, Settings(selector="naive"))) as governor:
        code, receipt = run("propose", *NEW)
        assert code == 0 and eventually(lambda: governor.library.ledger.decisions(1, receipt["proposal_id"]))
        assert run("propose", "pair.yaml", "--wait")[1]["generation"] == 3 == run("status")[1]["generation"]
        code, decision = run("propose", *NEW, "--wait", "--selector", "freeze")
        assert (code, decision["verdict"], decision["kind"]) == (1, "reject", "dry_run")
        assert "keeps its own settings" in run("propose", *NEW, "--set", "tau=1")[1]["message"]
        assert run("status")[1]["governor"]["stage"]
    assert run("status")[1]["governor"] is None


def test_a_wait_ends_at_its_time_out_and_a_failed_probe_exits_4(folder, monkeypatch):
    go_on = threading.Event()

    def fail(*_):
        go_on.wait(120)
        raise RuntimeError("no physics today")

    with closing(Governor(folder, Settings())) as governor:
        monkeypatch.setattr(governor.worker, "judge", fail)
        code, result = run("propose", *NEW, "--wait", "--timeout", 1)
        (waiting,) = run("status")[1]["waiting"]
        go_on.set()
        assert (code, result["error"]) == (2, "UNAVAILABLE") and waiting["id"] in result["message"]
        assert waiting["changes"] == ["one=new"] and "stream" not in waiting
        code, decision = run("propose", *NEW, "--wait")
        assert (code, decision["verdict"]) == (4, "error") and "no physics today" in decision["reason"]
    assert "no physics today" in folder.with_name(run("explain")[1]["path"]).read_text()


@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_cancels_what_it_was_judging_itself(folder, how):
    with until_ctrl_c("propose", *NEW, "--set", "tau=0", how=how) as process:
        eventually(lambda: (now := LocalLink(folder).overview().status.governor) and now.proposal_id)
    assert process.returncode == 130 and run("history")[1]["decisions"][-1]["verdict"] == "cancelled"


def test_a_signal_that_lands_in_a_finaliser_still_cancels():
    with pytest.raises(KeyboardInterrupt), _cancelling(None):
        weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)
        threading.Event().wait(30)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        (["new.safetensors"], "BAD_PARAMETER", "--skill"),
        (["none", "--skill", "one"], "UNREADABLE_FILE", "none does not exist"),
        (["pair.yaml", "--skill", "one"], "BAD_FILE", "pair.yaml"),
        (["new.safetensors", "--skill", "three"], "UNKNOWN_SKILL", "one, two"),
        ([*NEW, "--selector", "best"], "BAD_PARAMETER", "full_reval"),
        ([*NEW, "--set", "max_pair=3"], "BAD_PARAMETER", "did you mean 'max_pairs'"),
        ([*NEW, "--set", "tau"], "BAD_PARAMETER", "NAME=VALUE"),
        ([*NEW, "--library", "other"], "EMPTY_LIBRARY", "other"),
        ([*NEW, "--library", "other", "--ros", "/"], "BAD_PARAMETER", "--ros"),
        ([], "BAD_PARAMETER", "one, two"),
    ],
    ids=range(10),
)
def test_bad_input_exits_2_and_queues_nothing(folder, arguments, error, cause):
    code, result = run("propose", *arguments)
    assert (code, result["error"]) == (2, error) and cause in result["message"]
    assert (run("status")[1]["waiting"], len(run("history")[1]["decisions"])) == ([], 1)
    assert not folder.with_name("other").exists()


def test_without_ros_the_option_says_what_is_missing(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "skill_marshal_ros.remote", None)
    monkeypatch.setitem(sys.modules, "skill_marshal_ros", None)
    code, result = run("status", "--ros", "/")
    assert code == 2 and "needs ROS 2" in result["message"]


def test_a_request_past_the_limit_is_refused(folder, monkeypatch):
    monkeypatch.setattr(unix_socket, "_MAX_REQUEST_BYTES", 1000)
    with closing(Governor(folder, Settings())):
        code, result = run("pause", "--reason", "x" * 1_000_000)
        assert code == 2 and "1,000 bytes" in result["message"] and not run("status")[1]["paused"]


def test_history_says_what_ran_when_and_who_is_behind_it(folder):
    update = decide(folder, 0.1)
    with Library(folder, writable=True) as library:
        for time, outcome in enumerate(("success", "failure", "success", "aborted"), 1):
            episode = EpisodeRecord(generation=2, release_id=update.id, composition="pair", outcome=outcome, time=time)
            MonitoredWriter(library, Settings()).add_episode(episode)
    rollback = run("rollback", "--actor", "lead\x1b[2J\ngeneration 9")[1]
    first, second, third = run("history")[1]["releases"]
    assert first["end"] == second["start"] == update.time
    assert (second["end"], third["end"]) == (rollback["time"], None)
    assert (second["changes"], third["changes"]) == ({"one": "at 0.1"}, {"one": "first"})
    assert (second["episodes"], second["last_episode"]) == ({"success": 2, "failure": 1, "aborted": 1}, 4)
    assert [each["generation"] for each in run("history", "--limit", 2)[1]["releases"]] == [2, 3]
    shown = printed("history")[1]
    assert "generation 2  proposed by trainer\n    one=at 0.1; 2 of 4 episodes succeeded, 1 aborted" in shown
    assert "\x1b" not in shown and "\ngeneration 9" not in shown
    assert "trainer" in printed("watch", "--once")[1]


def test_watch_prints_each_change_until_ctrl_c(folder):
    with until_ctrl_c("watch", "--every", 0.1, "--json") as process:
        views = (json.loads(line) for line in process.stdout)
        assert next(views)["status"]["generation"] == 1
        decide(folder, 0.1)
        view = next(each for each in views if each["status"]["generation"] == 2)
    assert process.returncode == 0 and view["decisions"][-1]["verdict"] == "accept"
