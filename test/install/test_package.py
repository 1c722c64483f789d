"""What is installed: the executables that colcon makes, the declared ranges, and robosuite in a user's script."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from command_line import run

ROOT = Path(__file__).parents[2]


@pytest.fixture
def declared(monkeypatch):
    arguments = {}
    monkeypatch.setattr("setuptools.setup", arguments.update)
    runpy.run_path(str(ROOT / "setup.py"))
    return arguments


def test_the_python_range_is_declared(declared):
    admitted = SpecifierSet(declared["python_requires"]).filter(["3.9", "3.10", "3.12.9", "3.13"])
    assert list(admitted) == ["3.10", "3.12.9"]


def test_no_extra_admits_a_torch_whose_reader_can_run_code(declared):
    needs = [Requirement(each) for extra in declared["extras_require"].values() for each in extra]
    assert {need.specifier.contains("2.9.1") for need in needs if need.name == "torch"} == {False}


def test_rosdep_is_asked_for_nothing_from_pip():
    assert re.findall(r">([\w-]+-pip)<", (ROOT / "package.xml").read_text()) == []


def start(clone, module):
    """Runs an executable for `module` as colcon would make it, on a Python outside any venv."""
    text = (clone.folder / "scripts/entry_point.py.in").read_text()
    for name, value in {"module": module, "name": "node", "PROJECT_SOURCE_DIR": clone.folder}.items():
        text = text.replace(f"@{name}@", str(value))
    (clone.folder / "node").write_text(text)
    (clone.folder / "where.py").write_text("import sys\ndef main(): print(sys.prefix, *sys.argv[1:])")
    return clone.run(clone.python, "node", "--ros-args")


@pytest.mark.parametrize("ros", ["jazzy in /somewhere", "none"])
def test_an_executable_runs_in_the_venv_that_was_made_for_a_sourced_ros(clone, ros):
    clone.make_venv(ros)
    (clone.venv / ".done-run").touch()
    assert start(clone, "where") == (0, f"{sys.base_prefix if ros == 'none' else clone.venv} --ros-args\n")


def test_an_executable_without_its_libraries_says_how_to_get_them(clone):
    code, said = start(clone, "absent")
    assert code == 2 and f"make -C '{clone.folder}' venv" in said and "Traceback" not in said


def test_the_import_that_doctor_names_makes_robosuite_work_in_a_users_script():
    (line,) = re.findall(r"'(import [\w.]+)'", run("doctor")[1]["checks"]["simulator"]["detail"])
    assert line in (ROOT / "docs/install.md").read_text()
    script = f"""
import robosuite
{line}
lift = robosuite.make("Lift", robots="Panda", has_offscreen_renderer=False, use_camera_obs=False, hard_reset=False)
lift.reset()
print(lift.step([0] * 7)[0]["cube_pos"].shape)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("(3,)\n")
