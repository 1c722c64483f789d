import os
from pathlib import Path

import hypothesis
import pytest

# Scenes take seconds to build, so every test process and every node shares one cache.
os.environ.setdefault("SKILL_MARSHAL_CACHE", str(Path(__file__).parents[1] / ".workspace" / "cache"))

hypothesis.settings.register_profile("steady", deadline=None, derandomize=True)
hypothesis.settings.load_profile("steady")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    slow = tuple(Path(__file__).with_name("slow.txt").read_text().splitlines()[1:])
    for item in items:
        if item.nodeid.startswith(slow):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def _keep_out_of_the_users_library(tmp_path, monkeypatch):
    monkeypatch.setenv("SKILL_MARSHAL_LIBRARY", str(tmp_path / "library"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
