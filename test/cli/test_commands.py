import json
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from command_line import printed, run
from skill_marshal_core.evaluation.judge import judge
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.files import shipped
from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.library.library import Library
from skill_marshal_core.sim.engines import Engines
from support import BETTER, FIRST, REACH, WORSE, linear_ecm, overflowing


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture
def adopted(cli):
    code, decision = cli("adopt", "--shipped", "--reason", "a start")
    assert (code, decision["generation"], decision["kind"]) == (0, 1, "adoption") and decision["actor"]


def test_probe_prints_outcomes_in_seed_order_and_caches_them(cli, adopted):
    code, first = cli("probe", "peg_in_hole", "--episodes", 8, "--engine", "native")
    assert (code, first["episodes"], first["successes"]) == (0, 8, sum(first["outcomes"]))
    assert 0 < first["successes"] < 8 and first["steps"] > 8 * 30 and first["seconds"] > 0
    again = cli("probe", "peg_in_hole", "--episodes", 8, "--engine", "native")[1]
    assert (again["outcomes"], again["steps"], again["cached"]) == (first["outcomes"], 0, True)
    assert cli("probe", "peg_in_hole", "--episodes", 8, "--no-cache", "--workers", 1)[1]["steps"] == first["steps"]
    assert cli("probe", "peg_in_hole", "--episodes", 5, "--first-seed", 10_003)[1]["outcomes"] == first["outcomes"][3:]


def test_an_atomic_probe_needs_no_library_and_takes_any_task(cli, tmp_path):
    assert cli("probe", "peg_in_hole", "--atomic", BETTER, "--episodes", 2)[1]["outcomes"] == [1, 1]
    (tmp_path / "idle").write_bytes(linear_ecm(np.zeros((7, 3)), np.zeros(7), ["cube_pos"], "pick").content)
    assert cli("probe", "pick", "--atomic", "idle", "--episodes", 2)[1]["outcomes"] == [0, 0]
    assert not (tmp_path / "library").exists()


def test_a_skills_home_task_is_found_by_name_before_any_composition_uses_it(cli, tmp_path):
    (tmp_path / "task.yaml").write_text("base: pick\nname: mine\nhorizon: 3")
    (tmp_path / "idle").write_bytes(linear_ecm(np.zeros((7, 3)), np.zeros(7), ["cube_pos"], "mine").content)
    assert cli("adopt", "idle", "--skill", "mine/main", "--task", "task.yaml")[0] == 0
    assert cli("probe", "mine", "--atomic", "idle", "--episodes", 1)[1]["steps"] == 3
    assert "did you mean 'mine'" in cli("probe", "mines", "--atomic", "idle")[1]["message"]


def test_check_exits_with_its_verdict_and_changes_nothing(cli, adopted):
    before = cli("status")[1], cli("history")[1]
    for file, flags, code, verdict in [
        (BETTER, ["--selector", "full_reval", "--episodes", 6], 0, "accept"),
        (WORSE, ["--selector", "full_reval", "--episodes", 6], 1, "reject"),
        (FIRST, ["--max-pairs", 3, "--episodes", 1, "--min-success", 30], 3, "inconclusive"),
    ]:
        ended, result = cli("check", file, "--skill", REACH, *flags)
        assert (ended, result["verdict"], result["generation"]) == (code, verdict, 1) and result["reason"]
    assert (cli("status")[1], cli("history")[1]) == before


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        (["check", BETTER, "--skill", REACH, "--library", "other"], "EMPTY_LIBRARY", "adopt --shipped"),
        (["--library", "other", "probe", "peg_in_hole"], "EMPTY_LIBRARY", "other"),
        (["rollback", "--library", "other"], "EMPTY_LIBRARY", "other"),
        (["check", BETTER, "--skill", "reach"], "UNKNOWN_SKILL", REACH),
        (["check", "missing", "--skill", REACH], "UNREADABLE_FILE", "missing does not exist"),
        (["check", BETTER, "--skill", REACH, "--selector", "x"], "BAD_PARAMETER", "hybrid"),
        (["check", BETTER, "--skill", REACH, "--tau", "nan"], "BAD_PARAMETER", "tau"),
        (["check", BETTER, "--skill", REACH, "--episodes", 0], "BAD_PARAMETER", "episodes"),
        (["check", "--also", "nothing"], "BAD_PARAMETER", "SKILL=FILE"),
        (["probe", "peg"], "UNKNOWN_COMPOSITION", "peg_in_hole_paper"),
        (["probe", "peg_in_hole", "--engine", "gpu"], "BAD_PARAMETER", "warp"),
        (["probe", "pick", "--atomic", BETTER], "CONTRACT_MISMATCH", "hole_pos"),
        (["adopt", BETTER, "--skill", REACH], "ALREADY_EXISTS", "propose"),
        (["adopt", BETTER], "BAD_PARAMETER", "--skill"),
        (["explain", "nothing"], "NOT_FOUND", "nothing"),
        (["adopt", "--shipped", "--label", "ignored"], "BAD_PARAMETER", "adopt takes one of"),
        (["probe", "pick", "--episodes", 0], "BAD_PARAMETER", "--episodes"),
        (["status", "--librari", "other"], "BAD_PARAMETER", "--librari"),
        (["probe", shipped("config", "tasks", "pick.yaml")], "BAD_CONFIG", "is a task; this takes a composition"),
        (["ranges", "pick", "-o", BETTER / "ranges.yaml"], "UNREADABLE_FILE", "cannot write"),
        (["check", BETTER, "--skill", REACH, "--explain", "."], "UNREADABLE_FILE", "it is a folder"),
    ],
    ids=range(21),
)
def test_bad_input_exits_2_with_a_code_and_a_sentence(cli, adopted, tmp_path, arguments, error, cause):
    code, result = cli(*arguments)
    assert (code, result["error"]) == (2, error) and cause in result["message"]
    assert not (tmp_path / "other").exists()


def test_a_policy_that_gives_nan_is_not_scored(cli, tmp_path):
    (tmp_path / "big").write_bytes(overflowing())
    code, result = cli("probe", "peg_in_hole", "--atomic", "big", "--episodes", 1)
    assert code == 2 and "NaN" in result["message"]


def test_a_damaged_library_exits_4(cli, adopted, tmp_path):
    (tmp_path / "library" / "ledger.sqlite").write_bytes(b"not a database" * 100)
    assert cli("status")[0] == 4


@pytest.fixture
def decided(adopted, tmp_path):
    with Library(tmp_path / "library", writable=True) as library, Engines() as engines:
        writer = MonitoredWriter(library, Settings(selector="full_reval", episodes=6))
        offer = Offer([Candidate(REACH, str(BETTER), label="<script>alert(1)</script>")])
        case = writer.open_case(writer.propose(offer).id)
        return writer.conclude(case, judge(case, Prober(engines, "native", None)))


def test_history_and_status_show_a_person_what_happened(decided):
    assert run("rollback", "--actor", "lead", "--reason", "a drill")[0] == 0
    shown = printed("history")[1] + printed("status")[1]
    assert f"generation 2  {decided.id}  verdict  accept  {REACH}=<script>" in shown
    assert "rollback  by lead\n    back from generation 2 to the content of 1: a drill" in shown
    assert f"generation 3\n  {REACH}: first" in shown and "quarantine: '<script>" in shown


def test_explain_writes_one_page_that_loads_nothing(cli, decided, tmp_path):
    code, result = cli("explain", decided.proposal_id)
    page, comparison = (tmp_path / result["path"]).read_text(), decided.evidence["comparisons"][0]
    assert (code, result["decision_id"], page.count("<svg")) == (0, decided.id, 2)
    assert "6 of 6" in page and " ".join(map(str, comparison["gained"])) in page
    assert "<script" not in page and "&lt;script&gt;" in page
    assert all(target.startswith("#") for target in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert cli("explain", "-o", "/proc/nowhere/page.html")[0] == 2


def test_replay_films_a_flipped_seed_side_by_side(decided, tmp_path):
    # MuJoCo picks its graphics when it is first imported, so this needs a process of its own.
    command = [sys.executable, "-m", "skill_marshal_core", "replay", "--height", "90", "--json"]
    result = json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=False).stdout)
    if result.get("error") == "UNAVAILABLE":
        pytest.skip(result["message"])
    assert (result["old"], result["new"]) == ("failure", "success")
    with Image.open(tmp_path / result["path"]) as film:
        assert film.size == (240, 90) and film.n_frames > 20
        first = np.asarray(film.convert("RGB"), float)[20:]
        film.seek(film.n_frames - 1)
        last = np.asarray(film.convert("RGB"), float)[20:]
    assert first.std() > 10 and np.array_equal(first[:, :120], first[:, 120:])
    assert abs(last[:, :120] - last[:, 120:]).max() > 50
