"""What `explain`, `replay` and `stress` show of failures."""

import html
import re

import pytest
from PIL import Image

from command_line import run
from support import BETTER, REACH

OTHER_SIDE = BETTER.with_name("other_side.safetensors")


@pytest.fixture(autouse=True)
def _shipped(tmp_path, monkeypatch, _keep_out_of_the_users_library):
    monkeypatch.chdir(tmp_path)
    assert run("adopt", "--shipped")[0] == 0


def test_the_page_on_other_side_says_that_the_peg_and_the_plate_are_turned(tmp_path):
    # This selector's seeds are fixed. On the fresh ones of `certified`, peg_to_hole sometimes comes before hole_quat.
    assert run("check", OTHER_SIDE, "--skill", REACH, "--selector", "full_reval", "--explain", "why.html")[0] == 1
    page = html.unescape((tmp_path / "why.html").read_text())
    assert "Why episodes failed" in page and "the goal was not achieved" in page
    (headline,) = re.findall(r"<details open><summary>(.*?)</summary>", page)
    assert re.sub("<.*?>", "", headline).startswith("When grasp begins, the candidate has left peg_quat, hole_quat")


def test_any_probes_seed_is_replayed_with_the_probes_phase_and_cause():
    failure = run("probe", "peg_in_hole", "--episodes", 6)[1]["failures"][0]
    code, film = run("replay", "peg_in_hole", "--seed", failure["seeds"][0], "--height", 64)
    assert (code, film["phase"], film["cause"]) == (0, failure["phase"], failure["cause"])
    assert Image.open(film["path"]).n_frames > 20
    assert "--seed" in run("replay", "pick")[1]["message"]
    assert "agentview" in run("replay", "pick", "--seed", 0, "--camera", "none")[1]["message"]


def test_stress_shows_where_each_arm_breaks(tmp_path):
    sweeps = "--sweep", "observation_sigma=0,0.3", "--episodes", 8
    code, found = run("stress", "peg_in_hole", "--candidate", BETTER, "--skill", REACH, *sweeps)
    calm, noisy = (point["arms"] for point in found["sweeps"]["observation_sigma"])
    assert code == 0 and calm["release"]["successes"] == run("probe", "peg_in_hole", "--episodes", 8)[1]["successes"]
    assert calm["candidate"]["interval"] == pytest.approx([0.025 ** (1 / 8), 1]) and noisy["candidate"]["successes"] < 4
    assert (tmp_path / "stress.html").read_text().count("<svg") == 1
    for sweep, cause in {"light": "unknown sweep", "action_delay=0.5": "integer", "action_drop=x": "numbers"}.items():
        code, refused = run("stress", "peg_in_hole", "--sweep", sweep)
        assert code == 2 and cause in refused["message"]
