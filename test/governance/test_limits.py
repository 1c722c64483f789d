"""What a proposal may bring, where it may come from, and what the library keeps."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from coins import coin
from skill_marshal_core.composition.spec import load_composition, load_composition_file
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation import probe_cache
from skill_marshal_core.evaluation.probe_cache import ProbeCache
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.files import shipped
from skill_marshal_core.fleet import monitor
from skill_marshal_core.governance.changes import Pardon, Rollback
from skill_marshal_core.governance.folders import proposal_folders
from skill_marshal_core.governance.intake import Candidate, read_edit
from skill_marshal_core.library.records import EpisodeRecord
from skill_marshal_core.schema import read_yaml
from support import BETTER, REACH, refusal

CAUSES = {
    "huge file": "limit of 268,435,456 bytes",
    "huge upload": "limit of 268,435,456 bytes",
    "pipe": "not a regular file",
    "device": "not a regular file",
    "long label": "label is longer than the limit of 10,000",
    "long reason": "reason is longer than the limit of 10,000",
    "long skill": "skill is longer than the limit of 10,000",
    "long selector": "selector is longer than the limit of 10,000",
    "long command": "reason is longer than the limit of 10,000",
    "full queue": "UNAVAILABLE: the queue is at its limit of 2",
    "huge YAML file": "limit of 1,048,576 bytes",
    "huge YAML text": "limit of 1,048,576 bytes",
    "many values": "limit of 20,000 keys and values",
    "deep nesting": "limit of 32 levels",
    "doubling aliases": "limit of 20,000 keys and values",
    "doubling merges": "limit of 20,000 keys and values",
    "doubling text": "limit of 1,048,576 characters",
    "circular alias": "*a contains itself",
    "number in base 60": "limit of 10,000 characters in one value",
}


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_past_a_limit_the_refusal_names_it_within_64_mib_and_5_seconds(tmp_path):
    here = Path(__file__).parent
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(here.parent), *sys.path])}
    command = [sys.executable, here / "past_limits.py", tmp_path]
    found = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, timeout=300, check=True).stdout)
    for name, cause in CAUSES.items():
        assert cause in found["refusals"][name] and len(found["refusals"][name]) < 400
    assert found["queued"] == 2


@pytest.fixture
def inside(tmp_path):
    """A folder for proposals, with links out of it, beside one whose name starts alike."""
    inside, outside = tmp_path / "skills", tmp_path / "skills-private"
    for folder in (inside, outside):
        folder.mkdir()
        (folder / "v2").write_bytes(coin(0.9).content)
        (folder / "task.yaml").write_text("base: peg_in_hole")
    (inside / "latest").symlink_to("v2")
    (inside / "leak").symlink_to(outside / "v2")
    (inside / "door").symlink_to(outside)
    (tmp_path / "shortcut").symlink_to(inside)
    return inside


def test_a_path_must_lead_to_a_file_in_the_configured_folders(desk, inside):
    here = desk(proposal_folders=(str(inside.parent / "shortcut"),))
    for path in ("leak", "door/v2", "../skills-private/v2", "../skills-private/absent", "door/../skills-private/v2"):
        message = refusal(Code.UNREADABLE_FILE, here.open, Candidate(REACH, f"{inside}/{path}"))
        assert "leads outside" in message and str(inside) in message and "proposal_folders" in message
    assert "not a regular file" in refusal(Code.UNREADABLE_FILE, here.open, Candidate(REACH, str(inside)))
    assert "null byte" in refusal(Code.UNREADABLE_FILE, here.open, Candidate(REACH, f"{inside}/v2\0"))
    assert here.ledger.queue_length() == 0
    for path in (inside / "latest", inside / "../skills/v2", BETTER):
        assert here.open(Candidate(REACH, str(path))).proposal.state == "probing"


def test_a_link_that_is_turned_outward_after_the_check_is_refused(desk, inside, monkeypatch):
    here, really_open = desk(proposal_folders=(str(inside),)), os.open

    def turn_then_open(*arguments):
        (inside / "leak").replace(inside / "latest")
        return really_open(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", turn_then_open)
        assert "leads outside" in refusal(Code.UNREADABLE_FILE, here.open, Candidate(REACH, str(inside / "latest")))


def test_the_task_that_a_composition_names_must_lie_there_too(desk, inside):
    def load(task):
        (inside / "edit.yaml").write_text(f"name: c\ntask: {task}\nphases: [{{name: a, skill: {REACH}}}]")
        return load_composition_file(inside / "edit.yaml")

    with desk(proposal_folders=(str(inside),)).writer.confined():
        assert load("task.yaml") == load("peg_in_hole")
        for task in ("../skills-private/task.yaml", "door/task.yaml"):
            assert "leads outside" in refusal(Code.UNREADABLE_FILE, load, task)
    assert load("door/task.yaml").name == "c"


def test_an_edit_that_leaves_sizes_out_gets_the_deployed_tasks_and_builds_no_simulator(desk, monkeypatch):
    here, edit = desk(), read_yaml(shipped("config", "compositions", "peg_in_hole.yaml"))
    edit["task"] = task = read_yaml(shipped("config", "tasks", "peg_in_hole.yaml"))
    del task["features"], task["action_size"]
    monkeypatch.setitem(sys.modules, "skill_marshal_core.sim.stock.survey", None)
    assert read_edit(here.library, edit, "text").id == load_composition("peg_in_hole").id
    refusal(Code.UNKNOWN_COMPOSITION, read_edit, here.library, {**edit, "name": "door"}, "text")
    other = read_edit(here.library, {**edit, "task": {**task, "environment": "Door"}}, "text")
    assert "must keep its task" in refusal(Code.CONTRACT_MISMATCH, here.open, composition=other)


def test_what_was_checked_is_what_is_probed_whatever_happens_to_the_file(desk, inside):
    here = desk()
    proposal = here.open(Candidate(REACH, str(inside / "v2"))).proposal
    (inside / "v2").write_bytes(coin(0.1).content)
    assert here.writer.open_case(proposal.id).matchups[0].candidate.ecms[REACH].content == coin(0.9).content


def test_the_usual_folders_are_the_users_own_and_never_the_root(monkeypatch, tmp_path):
    monkeypatch.chdir("/")
    monkeypatch.setenv("HOME", "/home/ada")
    monkeypatch.setenv("COLCON_PREFIX_PATH", "/robot_ws/install")
    folders = proposal_folders(Settings(), Path("/library"))

    def is_allowed(path):
        return any(Path(path).resolve().is_relative_to(folder) for folder in folders)

    assert all(map(is_allowed, ["/home/ada/runs/a", "/robot_ws/src/a", tmp_path, shipped("skills")]))
    assert not any(map(is_allowed, ["/", "/etc/a", "/dev/a", "/proc/a", "/home/bob/a"]))


@pytest.mark.parametrize("bound", [{"MAX_ENTRIES": 3}, {"MAX_BYTES": 300}])
def test_the_probe_cache_drops_what_was_used_longest_ago_and_nothing_of_a_running_probe(tmp_path, monkeypatch, bound):
    monkeypatch.setattr(probe_cache, *next(iter(bound.items())))
    running = ProbeCache(tmp_path)
    for age, key in enumerate("abcde"):
        running.save(key, 1)
        os.utime(tmp_path / f"{key}.json", (age, age))
    assert len(list(tmp_path.iterdir())) == 5
    later = ProbeCache(tmp_path)
    later.load("a")
    later.save("f", 1)
    assert [key for key in "abcdef" if later.load(key)] == ["a", "d", "e", "f"]


def test_old_episodes_are_dropped_and_the_monitor_finds_what_it_would_have(desk, monkeypatch):
    for name, value in {"WINDOW": 6, "_HISTORY": 2, "_PRUNE_EVERY": 1}.items():
        monkeypatch.setattr(monitor, name, value)
    monkeypatch.setattr(monitor, "assess", lambda name, old, new, *_: monitor.Finding("watching", f"{old} {new}"))

    def history(kept):
        monkeypatch.setattr(monitor, "KEPT_EPISODES", kept)
        here, findings = desk(selector="naive"), []
        for turn, count in enumerate([20, 20, 2, 20, 20, 1, 20]):
            if turn % 3 == 2:
                ecm_id = here.ledger.live().ecms[REACH].id
                here.execute(Rollback())
                here.execute(Pardon(object_id=ecm_id))
            elif turn:
                here.decide(coin(0.9, salt=turn))
            live = here.ledger.live()
            fields = {"generation": live.generation, "release_id": live.decision_id, "composition": "peg_in_hole"}
            for number in range(count):
                outcome = ("success", "failure", "aborted", "unknown")[(number * number + turn) % 7 % 4]
                here.writer.add_episode(EpisodeRecord(outcome=outcome, **fields))
                findings.append(monitor.watch(here.ledger, here.library.objects, Settings()))
        return findings, len(here.ledger.episodes())

    (all_findings, stored), (findings, kept) = history(1000), history(3)
    assert findings == all_findings
    assert (stored, kept) == (103, 12 + 12 + 1 + 12)
