"""What the light commands load, which decides how soon they answer."""

import contextlib
import inspect
import json
import re
import subprocess
import sys

import typer.main

from skill_marshal_core.api.connection import submit
from skill_marshal_core.api.governor import Governor
from skill_marshal_core.cli import app as command_line
from skill_marshal_core.cli.commands import COMMANDS, GROUPS
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.files import shipped_skill
from skill_marshal_core.governance.adoption import shipped_release

SIMULATION = {"numba", "llvmlite", "mujoco", "robosuite", "torch", "warp", "scipy", "onnxruntime"}
WRITING = {*SIMULATION, "numpy", "yaml", "rich", "safetensors"}
_SCRIPT = """
import json, sys
from skill_marshal_core.cli.app import main
codes = []
for command in json.loads(sys.argv[1]):
    sys.argv[1:] = command
    try:
        main()
    except SystemExit as end:
        codes.append(end.code)
print(json.dumps([codes, list(sys.modules)]))
"""


def loaded_by(*commands):
    """The exit codes of some commands in one new process, and the modules that it has then."""
    done = subprocess.run([sys.executable, "-c", _SCRIPT, json.dumps(commands)], capture_output=True, check=True)
    codes, modules = json.loads(done.stdout.splitlines()[-1])
    return codes, set(modules)


def test_help_and_version_load_no_command():
    codes, modules = loaded_by(["--help"], ["--version"], ["statsu"])
    assert codes == [0, 0, 2]
    assert not modules & {*WRITING, "skill_marshal_core.library"}


def test_light_commands_load_no_simulation_with_or_without_a_governor(tmp_path):
    submit(folder := tmp_path / "library", shipped_release("tester"))
    reading, changing = [["status"], ["status", "--json"], ["history"]], [["rollback"], ["approve", "none"], ["pause"]]

    def check(commands, expected, barred):
        codes, modules = loaded_by(*commands)
        assert (codes, modules & barred) == (expected, set())

    check(reading, [0, 0, 0], WRITING)
    check(changing, [2, 2, 0], SIMULATION)
    with contextlib.closing(Governor(folder, Settings(selector="freeze"))):
        check(reading, [0, 0, 0], WRITING)
        proposing = ["propose", str(shipped_skill("demo/better")), "--skill", "peg_in_hole/reach"]
        check([*changing[:2], proposing], [2, 2, 0], SIMULATION)


def test_a_commands_line_in_the_help_is_the_start_of_its_own_help():
    commands = typer.main.get_command(command_line.app).commands
    own = {name: re.split(r"(?<=\.)\s", inspect.cleandoc(commands[name].help))[0] for name in COMMANDS}
    assert own == {name: entry.summary for name, entry in COMMANDS.items()}


def test_a_program_gets_every_command_with_its_flags():
    commands = typer.main.get_command(command_line.app).commands
    assert list(commands) == [*COMMANDS, *GROUPS]
    assert "--json" in [flag for each in commands["library"].commands["gc"].params for flag in each.opts]
