import os
import sys
from pathlib import Path

import pytest

from skill_marshal_core.runtimes import setting
from skill_marshal_core.sim import modules


@pytest.fixture(autouse=True)
def _allow_modules_and_a_runtime(monkeypatch):
    pytest.importorskip("gymnasium", reason="the gymnasium extra is not installed")
    own = str(Path(__file__).with_name("own_gymnasium.py"))
    monkeypatch.setenv(modules.VARIABLE, os.pathsep.join([own, "gym_pusht", "metaworld"]))
    monkeypatch.setenv(setting.VARIABLE, f"other={sys.executable}")
