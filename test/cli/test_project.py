"""`init`, `doctor`, and the adoption of a task of one's own."""

import os
import subprocess
from pathlib import Path

import pytest

from command_line import run
from skill_marshal_core.bench.workload import random_network
from skill_marshal_core.cli import doctor
from skill_marshal_core.composition.spec import load_composition
from skill_marshal_core.sim.modules import VARIABLE
from skill_marshal_core.sim.versions import PINS
from skill_marshal_core.tasks.spec import load_task
from skill_marshal_core.training.teachers import load_teacher
from support import FIRST

MODULE = "from robosuite.environments.manipulation.door import Door\n\nclass SideDoor(Door): ...\n"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(VARIABLE, "")


def statuses():
    code, data = run("doctor")
    for check in data["checks"].values():
        assert bool(check["remedy"]) == (check["status"] != "ok")
    failed = {name: check["detail"] for name, check in data["checks"].items() if check["status"] == "failed"}
    assert (code, data["ok"]) == (int(bool(failed)), not failed)
    return failed


def test_a_project_with_a_module_is_scaffolded_adopted_and_never_overwritten(monkeypatch):
    Path("my code").mkdir()
    Path("my code/side_door.py").write_text(MODULE)
    code, made = run("init", "--environment", "SideDoor", "--robot", "UR5e", "--module", "my code/side_door.py")
    assert (code, made["skill"], made["kept"]) == (0, "side_door/main", [])
    task = load_composition("composition.yaml").task
    assert (task.modules, task.features["robot0_joint_pos"], task.action_size) == (("side_door",), 6, 7)
    assert load_teacher(task, "expert.py").script({"robot0_joint_pos": [[0] * 6] * 3}).shape == (3, 7)
    script = f"cd / && source {made['folder']}/env.sh && printenv {VARIABLE}"
    assert subprocess.check_output(["bash", "-c", script], text=True) == f"{made['folder']}/my code/side_door.py\n"

    Path("expert.py").write_text("mine")
    Path("composition.yaml").unlink()
    assert run("init")[1]["written"] == ["composition.yaml"]
    assert Path("expert.py").read_text() == "mine"
    assert load_composition("composition.yaml").task == task

    Path("first.safetensors").write_bytes(random_network(task).content)
    adopt = ("adopt", "first.safetensors", "--skill", made["skill"])
    assert "give its YAML file with --task" in run(*adopt)[1]["message"]
    assert run(*adopt, "--task", "task.yaml")[1]["generation"] == 1
    assert statuses() == {}
    monkeypatch.setenv(VARIABLE, "")
    assert statuses() == {"modules": "deployed tasks need side_door"}


def test_init_writes_the_goal_of_robosuites_own_environment():
    assert run("init", "--environment", "Door")[0] == 0
    assert load_task("task.yaml").goal == "hinge_qpos > 0.3"


def test_init_writes_nothing_for_a_misspelt_robot():
    code, error = run("init", "new", "--robot", "Pando")
    assert code == 2 and "did you mean 'Panda'" in error["message"]
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"name": "other"}, "trained for task 'peg_in_hole', not 'other'"),
        ({"horizon": 7}, "another task named 'peg_in_hole' is deployed"),
        ({"robots": ["Panda", "Pando"]}, "did you mean 'Panda'"),
    ],
)
def test_adopt_refuses_a_task_that_is_not_the_skills_or_cannot_be_built(changes, cause):
    run("adopt", FIRST, "--skill", "one")
    Path("task.yaml").write_bytes(load_task("peg_in_hole").changed(**changes).to_bytes())
    code, error = run("adopt", FIRST, "--skill", "two", "--task", "task.yaml")
    assert code == 2 and cause in error["message"]
    assert run("status")[1]["generation"] == 1


def test_doctor_names_every_fault_at_once(monkeypatch):
    run("adopt", "--shipped")
    next(Path(os.environ["SKILL_MARSHAL_LIBRARY"], "objects").iterdir()).write_text("damaged")
    Path("file").touch()
    monkeypatch.setenv("SKILL_MARSHAL_CACHE", "file/cache")
    monkeypatch.setenv(VARIABLE, "lost.py")
    monkeypatch.setattr(doctor, "PINS", {**PINS, "mujoco": "9.9"})
    failed = statuses()
    assert failed.keys() == {"simulator", "library", "modules", "cache"}
    assert failed["simulator"] == f"mujoco is {PINS['mujoco']}, not 9.9"
