"""What ROS would drop or misread in a parameter file. `ros/test_parameters.py` checks the rules against rclpy."""

import subprocess
import sys

import pytest

from skill_marshal_core.errors import Code
from skill_marshal_core.files import shipped
from skill_marshal_ros.parameter_files import NODES, check, named_in
from support import refusal

OWN = {"approval", "max_force", "tau", "library"}


def section(key, entries="approval: always"):
    return f"'{key}':\n  ros__parameters: {{{entries}}}\n"


@pytest.fixture
def checked(tmp_path):
    def checked(text, node="governor"):
        (tmp_path / "params.yaml").write_text(text)
        return check(tmp_path / "params.yaml", f"/cell_1/{node}", OWN, {"boot_wait"})

    return checked


@pytest.mark.parametrize(
    "key", ["governor", "/cell_2/governor", "/**/Governor", "/**/govenor", "/cell_2/**", "marshal"]
)
def test_a_file_that_misses_its_node_stops_it_and_a_part_that_does_is_a_warning(checked, key):
    assert f"params.yaml: the parameters under '{key}' are ignored" in refusal(Code.BAD_CONFIG, checked, section(key))
    refusal(Code.BAD_CONFIG, checked, section(key) + section("/**", "use_sim_time: true"))
    (warning,) = checked(section(key) + section("/**", "tau: 2"))
    assert f"'{key}' are ignored" in warning and "'/**/governor'" in warning


def test_a_slip_stops_a_node_whatever_the_file_has_for_the_others(checked):
    for key, other in (("governor", "/**"), ("/**/Governor", "/**"), ("/cell_2/governor", "/cell_2")):
        refusal(Code.BAD_CONFIG, checked, section(key) + section(f"{other}/scheduler", "boot_wait: 1"))


def test_a_renamed_node_notices_the_part_for_its_usual_name(checked):
    assert "'/**/governor' are ignored" in refusal(Code.BAD_CONFIG, checked, section("/**/governor"), "judge")


@pytest.mark.parametrize("text", ["", "# approval: always\n", "approval: always\n", section("/**", "")], ids=range(4))
def test_a_file_with_no_parameter_is_refused(checked, text):
    assert "sets no parameter" in refusal(Code.BAD_CONFIG, checked, text)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [("max_force: 050", "line 2, max_force: ROS would read 050 in base 8, as 40"), ("tau: 1, tau: 9", "given twice")],
)
def test_a_value_that_ros_would_misread_is_refused(checked, entries, cause):
    assert cause in refusal(Code.BAD_CONFIG, checked, section("/**", entries))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (section("/**/governor", "boot_wait: 1"), "governor has no such parameter"),
        (section("/**/governor") + section("/**", "approval: never"), "as '/**' sets it too"),
        (section("camera", "fps: 30"), "no key in it matches /cell_1/governor"),
        (section("/**/scheduler") + section("camera", "fps: 30"), "'/**/scheduler' are ignored"),
        (section("marshal", "approval: always, boot_wait: 1") + section("/**/sim_robot", "loop: a"), "'marshal' are"),
        (section("/cell_2/governor") + section("/cell_1/scheduler", "boot_wait: 1"), "'/cell_2/governor' are"),
        (section("low_pass", "tau: 2") + section("/**/scheduler", "boot_wait: 1"), "'low_pass' are ignored"),
    ],
    ids=range(7),
)
def test_a_value_with_no_effect_is_a_warning(checked, text, cause):
    (warning,) = checked(text)
    assert cause in warning


@pytest.mark.parametrize(
    "text",
    [
        section("/**/scheduler", "library: here"),
        section("/**", "approval: never") + section("/**/governor", "approval: always, library: '050', tau: 05"),
        section("/cell_1/governor") + section("/cell_2/governor"),
        section("/cell_1/**") + section("/cell_2/**"),
        section("/**/governor") + section("camera", "mode: 0644, mode: 1, tau: 2"),
        "cell_1:\n  governor:\n    ros__parameters: {tau: 1}\n---\n" + section("/*/governor"),
    ],
    ids=range(6),
)
def test_a_sound_file_passes_in_silence(checked, text):
    assert checked(text) == []


def test_the_shipped_file_suits_every_node():
    assert not any(check(shipped("config", "params.yaml"), f"/cell_1/{node}") for node in NODES)


def test_the_command_line_is_checked_too():
    file = shipped("config", "params.yaml")
    assert named_in(["--ros-args", "-p", "tau:=0.50", "--params-file", str(file)]) == [file]
    assert "as 40" in refusal(Code.BAD_CONFIG, named_in, ["--ros-args", "-p", "max_force:=050"])
    for before in ([], ["--ros-args", "--"]):
        assert "--ros-args" in refusal(Code.BAD_PARAMETER, named_in, [*before, "--params-file", str(file)])


def test_the_launch_file_needs_only_what_the_python_of_a_ros_install_has():
    code = "import sys, skill_marshal_ros.parameter_files; print({'pydantic', 'typer', 'rich'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
