"""The code that keys the probe cache is the code that an episode runs."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import skill_marshal_core
from skill_marshal_core.sim import versions

PACKAGE = Path(skill_marshal_core.__file__).parent
LOAD_AN_EPISODE = """
import sys
import skill_marshal_core
before = set(sys.modules)
import skill_marshal_core.composition.machine, skill_marshal_core.sim.native.engine, skill_marshal_core.sim.engines
print(*{name.split(".")[1] for name in set(sys.modules) - before if name.startswith("skill_marshal_core.")})
"""


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """A copy of the package, which `versions` reads in place of the real one."""
    folder = shutil.copytree(PACKAGE, tmp_path / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(versions, "_PACKAGE", folder)
    monkeypatch.setattr(versions, "source_digest", versions.source_digest.__wrapped__)
    return folder


def key():
    return versions.software.__wrapped__("native")["rollout_code"]


def append(path, text):
    path.write_text(f"{path.read_text()}{text}\n")


def test_all_that_the_engines_and_the_phase_machine_load_is_counted():
    loaded = set(subprocess.check_output([sys.executable, "-c", LOAD_AN_EPISODE], text=True).split())
    assert {"sim", "composition", "arrays"} <= loaded <= {Path(name).stem for name in versions.rollout_sources()}


@pytest.mark.parametrize(
    "line",
    [
        "from skill_marshal_core.brand_new.base import Base",
        "from skill_marshal_core import (\n    errors,\n    brand_new,\n)",
        "from ..brand_new import base",
        "KIND = 'skill_marshal_core.brand_new.base:Base'",
    ],
)
def test_an_edit_in_a_new_folder_changes_the_key_once_anything_below_the_engines_uses_it(copy, line):
    before, plugin = key(), copy / "brand_new" / "plugin.py"
    plugin.parent.mkdir()
    plugin.write_text("GAIN = 1\n")
    assert key() == before
    append(copy / "composition" / "machine.py", line)
    used = key()
    append(plugin, "GAIN = 2")
    assert key() != used


def test_an_edit_above_the_engines_keeps_the_key(copy):
    before = key()
    for folder in ("cli", "governance", "library"):
        append(copy / folder / "__init__.py", "EDITED = True")
    assert key() == before
