"""A user's way from an environment to an accepted update."""

import gymnasium
import pytest
import yaml
from PIL import Image

from command_line import run
from gym_tasks import OWN, REACH, mover, moving, reach
from skill_marshal_core.sim.film import record
from skill_marshal_core.tasks.spec import load_task

SKILL = ("--skill", "reach/main")


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, gain in (("first", 0.15), ("better", 1), ("worse", 0)):
        (tmp_path / f"{name}.safetensors").write_bytes(mover(gain))
    assert run("init", "--environment", "OwnReach-v0", "--module", OWN, "--name", "reach", "--horizon", 20)[0] == 0
    return tmp_path


def adopt():
    assert run("adopt", "first.safetensors", *SKILL, "--task", "task.yaml")[0] == 0
    assert run("adopt", "composition.yaml")[0] == 0


@pytest.mark.parametrize("options", [{"shape": "pixels"}, {"shape": "nested", "limit": None}])
def test_init_writes_the_task_that_it_found(options, tmp_path):
    flags = [part for name, value in options.items() for part in ("--option", f"{name}={value or 'null'}")]
    named = ("--environment", "own_gymnasium:OwnReach-v0", "--name", "reach", "--horizon", 20, "--reseed")
    assert run("init", tmp_path, *named, *flags)[0] == 0
    assert load_task("task.yaml", tmp_path) == reach({"reseed": True}, **options)


def test_an_environment_is_tried_on_adoption_and_by_any_probe(project):
    written = yaml.safe_load((project / "task.yaml").read_text())
    for options, cause in (({"luck": "global"}, "does not repeat a start"), ({"key": ""}, "neither 'is_success'")):
        (project / "task.yaml").write_text(yaml.safe_dump({**written, "options": options}))
        adoption = ("adopt", "first.safetensors", *SKILL, "--task", "task.yaml")
        for command in (adoption, ("probe", "task.yaml", "--atomic", "first.safetensors", "--workers", 1)):
            code, answer = run(*command)
            assert code == 2 and cause in str(answer)


def test_probe_and_check_judge_it_and_a_limit_that_cannot_be_measured_is_refused(project):
    adopt()
    code, probed = run("probe", "reach", "--workers", 1, "--engine", "native")
    assert (code, probed["engine"]) == (0, "gymnasium") and 0 < probed["successes"] < 30
    assert run("probe", "reach", "--workers", 1)[1]["cached"]
    assert run("check", "worse.safetensors", *SKILL, "--workers", 1)[0] == 1
    code, decision = run("check", "better.safetensors", *SKILL, "--workers", 1)
    assert code == 0 and decision["evidence"]["software"]["gymnasium"] == gymnasium.__version__
    for limit in ("--max-force", "--max-speed"):
        code, answer = run("check", "better.safetensors", *SKILL, "--workers", 1, limit, 10)
        assert code == 2 and "cannot measure" in str(answer)


def test_an_update_goes_live_and_is_replayed_and_a_revision_is_tried(project):
    adopt()
    code, decision = run("propose", "better.safetensors", *SKILL, "--wait", "--set", "workers=1")
    assert (code, decision["verdict"]) == (0, "accept")
    code, replay = run("replay", "-o", "film.gif", "--height", 96)
    assert (code, replay["old"], replay["new"]) == (0, "failure", "success") and Image.open("film.gif").n_frames > 2
    (project / "next.yaml").write_text(
        yaml.safe_dump(reach().changed(options={"luck": "global"}).model_dump(mode="json"))
    )
    code, answer = run("revise", "next.yaml")
    assert code == 2 and "does not repeat a start" in str(answer)


def test_an_environment_that_mujoco_draws_is_filmed_with_no_display(monkeypatch):
    for variable in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(variable, raising=False)
    task = reach({"environment": "OwnDrawnReach-v0", "runtime": "other"})
    red, green, blue = record(moving(task), 1, "gymnasium", 24, stride=100).shots[0].pixels[12, 16]
    assert red > 50 and red > 2 * max(int(green), int(blue))


def test_distillation_acts_in_the_environments_units(project):
    pytest.importorskip("torch")
    (project / "task.yaml").write_text(yaml.safe_dump(REACH))
    (project / "expert.py").write_text("def act(seen):\n    return seen['gap']")
    recipe = ("--rounds", 2, "--updates", 400, "--episodes", 8, "--set", "hidden=[32]")
    assert (
        run("train", "task.yaml", "--method", "distil", "--expert", "expert.py", *recipe, "-o", "a.safetensors")[0] == 0
    )
    code, probed = run("probe", "task.yaml", "--atomic", "a.safetensors", "--workers", 1)
    assert code == 0 and probed["successes"] >= 27 and probed["steps"] < 30 * 10
