"""The tutorial's very commands, in an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

from skill_marshal_core.library.library import Library

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


def test_the_tutorial_ends_with_an_accepted_update(tmp_path):
    commands = re.findall(r"^```sh\n(.*?)^```", TUTORIAL.read_text(), re.MULTILINE | re.DOTALL)
    program = f'skill-marshal() {{ "{sys.executable}" -m skill_marshal_core "$@"; }}'
    environment = {name: value for name, value in os.environ.items() if name != "SKILL_MARSHAL_LIBRARY"}
    # On one core the probes start no further processes, each of which would load robosuite again.
    shell = ["taskset", "-c", str(max(os.sched_getaffinity(0))), "bash", "-ec", "\n".join([program, *commands])]
    done = subprocess.run(shell, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "running door on native" in done.stderr
    with Library(tmp_path / "library") as library:
        decision, release = library.ledger.decisions(1)[0], library.active()
    assert (decision.verdict, decision.selector, release.generation) == ("accept", "certified", 3)
    assert release.ecms["door/main"].label == "firm"
