"""Studies of a short composition, on real episodes."""

import csv
from pathlib import Path

import numpy as np
import pytest

import command_line
from sim.door import DOOR
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.study import run
from skill_marshal_core.study.analysis import analyze
from skill_marshal_core.study.behaviour import behaviour
from skill_marshal_core.study.logs import LOGS, read_logs
from skill_marshal_core.study.reader import read_outcomes
from skill_marshal_core.study.spec import load_study
from support import BETTER, WORSE, linear_ecm, overflowing, refusal, shipped_program

COMPOSITION = """
name: short
task: {base: peg_in_hole, horizon: 8}
phases:
  - {name: one, skill: peg_in_hole/reach, max_steps: 3}
  - {name: two, skill: peg_in_hole/grasp, max_steps: 2}
  - {name: three, skill: peg_in_hole/lift, max_steps: 1}
"""
STUDY = """
composition: short.yaml
episodes: 4
logged: 2
shared: {two: 0.0.safetensors}
versions:
  007: {one: 0.0.safetensors}
  1.10: {peg_in_hole/reach: 0.1.safetensors}
  no: {one: 0.4.safetensors, two: 0.4.safetensors}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each ECM gives one constant on all twelve actions."""
    folder = tmp_path_factory.mktemp("study")
    for action in (0.0, 0.1, 0.4):
        ecm = linear_ecm(np.zeros((12, 1)), np.full(12, action), ["d"])
        (folder / f"{action}.safetensors").write_bytes(ecm.content)
    (folder / "nan.safetensors").write_bytes(overflowing())
    (folder / "short.yaml").write_text(COMPOSITION)
    return folder


@pytest.fixture(scope="module")
def engines():
    with Engines(workers=1) as engines:
        yield engines


def load(folder, text=STUDY):
    (folder / "study.yaml").write_text(text)
    return load_study(folder / "study.yaml", folder / "library")


@pytest.fixture(scope="module")
def done(folder, engines):
    return run.run_study(load(folder), folder / "out", engines, "native", lambda *_: None)


def test_each_program_is_simulated_once_and_a_shared_phase_is_not_swapped(done):
    # Alone: three constants and `lift`. Composed: three ECMs for `one` times two for `two`, with 2 seeds logged.
    assert (done.cells, done.programs) == (9 + 2 * 9 + 3 * 4, 4 + 6)
    assert done.steps == 4 * 4 * 8 + 6 * (4 + 2) * 6


def test_a_swap_that_changes_nothing_is_no_update(done, folder):
    task = analyze([folder / "out"], Settings())["tasks"]["peg_in_hole"]
    assert (task["versions"], task["shared_phases"]) == (["007", "1.10", "no"], ["three"])
    assert task["updates"] == task["selectors"]["full_reval"]["fallbacks"] == 6 + 3
    assert [len(task["subsets"][phase]) for phase in task["swaps"]] == [3, 2]


def test_the_measures_come_from_each_ecms_own_phase(done, folder):
    (outcomes,), logs = read_outcomes(folder / "out" / "outcomes.csv"), read_logs(folder / "out" / LOGS)
    found = behaviour(outcomes, logs, {"phase": "one", "version": "no"})
    ecms = found["phases"]["one"]["ecms"]
    assert [each["action_distance"] for each in ecms.values()] == pytest.approx(12**0.5 * np.array([0.25, 0.2, 0.35]))
    assert [each["smoothness"] for each in ecms.values()] == [0, 0, 0]
    assert ecms["007"]["path_length"] < ecms["1.10"]["path_length"] < ecms["no"]["path_length"]
    assert found["dominant_ranks"]["action_distance"] == {"rank": 1, "of": 3}
    assert found["dominant_ranks"]["path_length"] == {"rank": 3, "of": 3}
    assert list(found["phases"]["two"]["ecms"]) == ["007", "no"]

    spread = {"007": [[-1, 0], [1, 0]], "1.10": [[3, 4], [5, 4]], "no": [[2, -5], [2, 1]]}
    logs |= {f"one|{version}|handoff": np.array(rows, float) for version, rows in spread.items()}
    one = behaviour(outcomes, logs, {"phase": None})["phases"]["one"]
    assert [each["width"] for each in one["ecms"].values()] == [2, 2, 18]
    assert one["ecms"]["no"]["shift"] == pytest.approx(8 / 3)
    assert one["wasserstein_distances"]["007"] == pytest.approx({"007": 0, "1.10": 32**0.5, "no": 28**0.5})


def test_a_killed_run_resumes_and_gives_the_same_files(done, folder, engines, monkeypatch):
    def kill(stage, count, total):
        if count > 14:
            raise KeyboardInterrupt

    monkeypatch.setitem(run.CHUNK, "native", 2)
    study, again = load(folder), folder / "again"
    with pytest.raises(KeyboardInterrupt):
        run.run_study(study, again, engines, "native", kill)
    assert not (again / "outcomes.csv").exists()
    assert run.run_study(study, again, engines, "native", lambda *_: None).steps == done.steps - 14 * 8
    assert run.run_study(study, again, engines, "native", lambda *_: None).steps == 0
    for name in ("outcomes.csv", LOGS):
        assert (again / name).read_bytes() == (folder / "out" / name).read_bytes()


def test_a_task_with_no_batched_rules_is_logged_too(tmp_path, engines):
    task = "{name: door, environment: Door, robots: [Panda], horizon: 3, success: any"
    sizes = "action_size: 7, features: {robot0_eef_pos: 3}}"
    (tmp_path / "door.yaml").write_text(f"name: door\ntask: {task}, {sizes}\nphases: [{{name: main, skill: main}}]")
    for name, action in (("still", 0), ("moving", 1)):
        ecm = linear_ecm(np.zeros((7, 3)), np.full(7, action), ["robot0_eef_pos"], "door")
        (tmp_path / name).write_bytes(ecm.content)
    study = load(tmp_path, "composition: door.yaml\nepisodes: 2\nversions: {a: {main: still}, b: {main: moving}}")
    assert run.run_study(study, tmp_path / "out", engines, "native", lambda *_: None).engine == "native"
    still, moving = (read_logs(tmp_path / "out" / LOGS)[f"main|{version}|path_length"] for version in "ab")
    assert len(still) == 2 and (moving > 10 * still).all()


def test_a_task_with_a_goal_keeps_its_rewards(tmp_path, engines):
    task = DOOR.changed(horizon=2).model_dump_json()
    (tmp_path / "door.yaml").write_text(f"name: door\ntask: {task}\nphases: [{{name: main, skill: main}}]")
    for name, action in (("still", 0), ("moving", 1)):
        (tmp_path / name).write_bytes(linear_ecm(np.zeros((7, 3)), np.full(7, action), ["door_pos"], "door").content)
    text = "composition: door.yaml\nepisodes: 1\nlogged: 0\nversions: {a: {main: still}, b: {main: moving}}"
    summary = run.run_study(load(tmp_path, text), tmp_path / "out", engines, "native", lambda *_: None)
    with Path(summary.outcomes).open() as file:
        assert min(float(row["reward"]) for row in csv.DictReader(file)) > 0


def test_the_commands_study_a_librarys_release(tmp_path, engines):
    def cli(*arguments):
        code, result = command_line.run(*arguments)
        assert code == 0, result
        return result

    (tmp_path / "study.yaml").write_text(
        f"composition: peg_in_hole\nbase: library\nepisodes: 1\nlogged: 1\n"
        f"versions: {{good: {{reach: '{BETTER}'}}, bad: {{reach: '{WORSE}'}}}}"
    )
    cli("adopt", "--shipped", "--reason", "a start")
    assert cli("study", "run", tmp_path / "study.yaml", "-o", tmp_path / "out", "--engine", "native")["programs"] == 7
    with (tmp_path / "out" / "outcomes.csv").open() as stream:
        row = next(r for r in csv.DictReader(stream) if (r["experiment"], r["alternative"]) == ("paired", "good"))
    program = shipped_program(BETTER)
    direct = engines.choose("native", program.task, 1).engine.run(program, [10_000])
    assert direct.steps[0] < program.task.horizon and row["success"] == "1"
    assert float(row["reward"]) == pytest.approx(direct.reward[0] / direct.steps[0] * program.task.horizon, abs=1e-4)
    report = cli("study", "analyze", tmp_path / "out", "--html", tmp_path / "report.html")
    swap = report["tasks"]["peg_in_hole"]["swaps"]["reach"]
    assert (report["updates"], swap["p"], swap["variance_inflation"]) == (2, None, None) and swap["untested"]
    assert "Path length" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("old", "new", "code", "cause"),
    [
        ("episodes", "episods", Code.BAD_CONFIG, "did you mean 'episodes'"),
        ("episodes: 4", "episodes: yes", Code.BAD_CONFIG, "episodes: input should be a valid integer"),
        ("007:", "=1+1:", Code.BAD_CONFIG, "is no name"),
        ("1.10:", "007:", Code.BAD_CONFIG, "'007' is given twice"),
        ("007:", "NO:", Code.BAD_CONFIG, "differ only in letter case"),
        ("{one: 0.0", "{on: 0.0", Code.UNKNOWN_SKILL, "unknown phase or skill 'on'"),
        ("0.1.safe", "0.2.safe", Code.UNREADABLE_FILE, "0.2.safetensors does not exist"),
        ("two: 0.4", "peg_in_hole/reach: 0.4", Code.BAD_CONFIG, "phase 'one' is given two files"),
        ("logged: 2", "pairs: [[007, 7]]", Code.BAD_CONFIG, "unknown version '7'"),
        (STUDY[STUDY.index("  007") :], "  a:\n  b:", Code.BAD_CONFIG, "nothing to swap"),
    ],
)
def test_a_faulty_study_file_is_refused(folder, old, new, code, cause):
    assert cause in refusal(code, load, folder, STUDY.replace(old, new))


def test_nan_actions_are_an_error_and_no_failed_episode(folder, engines):
    study = load(folder, STUDY.replace("{one: 0.0", "{one: nan"))
    message = refusal(Code.BAD_WEIGHTS, run.run_study, study, folder / "nan", engines, "native", lambda *_: None)
    assert "primary 007" in message and not (folder / "nan" / "outcomes.csv").exists()
