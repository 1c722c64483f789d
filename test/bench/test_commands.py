"""`skill-marshal bench` and `skill-marshal verify`."""

import json

import numpy as np
import pytest
import yaml

from skill_marshal_core.bench.agreement import Agreement, disagreements
from skill_marshal_core.bench.one_step import step_errors
from skill_marshal_core.bench.workload import random_network
from skill_marshal_core.cli.app import main
from skill_marshal_core.sim.native import world
from skill_marshal_core.sim.warp import gpu
from skill_marshal_core.tasks.experts.expert import Expert
from skill_marshal_core.tasks.rules import pick
from skill_marshal_core.tasks.spec import load_task

BRIEF = ("--episodes", 2, "--stock-episodes", 1)


@pytest.fixture
def run(capsys, monkeypatch):
    """Runs a command as on a machine with no GPU. Gives its exit code and output."""
    monkeypatch.setattr(gpu, "gpu_name", lambda: None)

    def run(*arguments):
        with pytest.raises(SystemExit) as caught:
            main([str(argument) for argument in arguments])
        out = capsys.readouterr().out
        return caught.value.code, json.loads(out) if "--json" in arguments else out

    return run


@pytest.fixture
def own(tmp_path):
    """Writes a brief variant of `pick` and a network for it. Gives the arguments that name them."""

    def own(**changes):
        task = {"base": "pick", "horizon": 4, "features": {"robot0_eef_pos": 3, "cube_pos": 3}, **changes}
        (tmp_path / "own.yaml").write_text(yaml.safe_dump(task))
        (tmp_path / "own.safetensors").write_bytes(random_network(load_task(task)).content)
        return str(tmp_path / "own.yaml"), "--atomic", tmp_path / "own.safetensors"

    return own


def test_bench_puts_the_engines_side_by_side(run):
    code, data = run("bench", "pick", *BRIEF, "--json")
    result = data["results"]["pick"]
    assert code == 0
    assert result["native"]["steps"] == result["bare"]["steps"] > result["stock"]["steps"] > 0
    assert result["native_over_bare"] == pytest.approx(result["bare"]["seconds"] / result["native"]["seconds"])
    assert result["bare_strayed"] == 0
    assert result["warp"] is None
    assert result["not_measured"] == {"warp": "no NVIDIA GPU was found"}


def test_bench_says_why_a_task_has_only_a_stock_figure(run, own):
    code, text = run("bench", *own(controller={"type": "JOINT_POSITION"}, action_size=8), *BRIEF)
    assert code == 0
    assert "native was not measured: the kernel has the controllers OSC_POSE" in text


def test_bench_takes_a_task_with_no_skill_and_no_batched_rules(run, own):
    code, data = run("bench", own(rate=25)[0], "--episodes", 1, "--stock-episodes", 1, "--json")
    (result,) = data["results"].values()
    assert (code, result["driver"], result["bare"]) == (0, "untrained network", None)
    assert result["native"]["steps"] == result["stock"]["steps"] == 4


def test_bench_measures_scaling_and_ten_times_the_episodes(run, own, monkeypatch):
    monkeypatch.setattr("skill_marshal_core.cli.bench.usable_cores", lambda: 2)
    monkeypatch.setattr("skill_marshal_core.bench.scaling._CONTROL_PASSES", 1)
    code, data = run("bench", *own(), *BRIEF, "--no-speed", "--scaling", "--tenfold", "--json")
    (result,) = data["results"].values()
    assert code == 0
    assert result["scaling"].keys() == {"native", "control", "native_over_control"}
    assert [(each["episodes"], each["steps"]) for each in result["tenfold"]] == [(2, 8), (20, 80)]
    assert all(each["peak_memory"] > 1e7 for each in result["tenfold"])


def test_verify_passes_native(run, own):
    code, data = run("verify", *own(), "--engine", "native", "--episodes", 2, "--workers", 1, "--json")
    assert (code, data["agrees"], data["share_differing"]) == (0, True, 0)
    assert data["interval"][0] < 0 < data["interval"][1]
    assert data["one_step"]["steps"] == 8
    assert data["one_step"]["errors"]["features"]["max"] < 1e-6


def test_verify_catches_a_controller_that_is_one_percent_too_stiff(run, own, monkeypatch):
    tables = world.control_tables
    monkeypatch.setattr(world, "control_tables", lambda *scene: tables(*scene)._replace(kp=151.5))
    code, text = run("verify", *own(), "--engine", "native", "--episodes", 1, "--workers", 1)
    assert code == 1
    assert "native disagrees: fewer than 80% of its steps end within 1e-06" in text


def test_verify_catches_a_wrong_success_rule(run, monkeypatch):
    monkeypatch.setattr(pick, "LIFTED_HEIGHT", 0.9)
    arguments = ("--expert", "--engine", "native", "--episodes", 1, "--first-seed", 5, "--workers", 1, "--json")
    code, data = run("verify", "pick", *arguments)
    assert code == 1
    (fault,) = data["disagreements"]
    assert fault.startswith("its success flag differs from stock's on 1 of")


@pytest.mark.parametrize("command", ["bench", "verify"])
def test_episodes_that_never_step_are_bad_input(run, tmp_path, command):
    phase = {"name": "one", "skill": "peg_in_hole/reach", "max_steps": 2, "preconditions": ["d < 0"]}
    (tmp_path / "idle.yaml").write_text(yaml.safe_dump({"name": "idle", "task": "peg_in_hole", "phases": [phase]}))
    run("adopt", "--shipped")
    code, data = run(command, tmp_path / "idle.yaml", "--episodes", 1, "--json")
    assert code == 2
    assert "no episode took a control step" in data["message"]


def test_outcomes_that_differ_one_way_are_a_disagreement():
    errors, reference = step_errors(Expert(load_task("pick").changed(horizon=1)), [0]), np.arange(200) < 100
    assert disagreements(Agreement(np.roll(reference, 10), reference), errors, "native") == []
    (fault,) = disagreements(Agreement(np.arange(200) < 90, reference), errors, "native")
    assert "excludes zero" in fault


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["verify", "pick", "--expert", "--engine", "stock"], "nothing to verify"),
        (["verify", "pick", "--expert", "--against", "warp"], "valid choices: stock, native"),
        (["verify", "pick", "--expert", "--atomic", "any.safetensors"], "not both"),
        (["verify", "pik", "--expert"], "did you mean 'pick'"),
        (["bench", "stak"], "did you mean 'stack'"),
        (["bench", "--no-speed"], "nothing to measure"),
    ],
)
def test_bad_input_names_the_cause(run, arguments, cause):
    code, data = run(*arguments, "--json")
    assert code == 2
    assert cause in data["message"]
