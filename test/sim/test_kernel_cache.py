"""Cached machine code never outlives its source."""

import shutil
import subprocess
import sys
from pathlib import Path

import skill_marshal_core

SCRIPT = """
from skill_marshal_core.sim.native.kernel.jit import compiled
from skill_marshal_core.sim.scene.control import POSTURE_KP

@compiled
def gain():
    return POSTURE_KP

print(gain(), sum(gain.stats.cache_hits.values()))
"""


def test_it_is_reused_until_a_constant_in_another_file_changes(tmp_path):
    package = Path(skill_marshal_core.__file__).parent
    copy = shutil.copytree(package, tmp_path / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "gain.py").write_text(SCRIPT)

    def gain_and_hits():
        return [float(word) for word in subprocess.check_output([sys.executable, tmp_path / "gain.py"]).split()]

    first, _ = gain_and_hits()
    assert gain_and_hits() == [first, 1]
    with (copy / "sim/scene/control.py").open("a") as source:
        source.write("POSTURE_KP += 1\n")
    assert gain_and_hits() == [first + 1, 0]
