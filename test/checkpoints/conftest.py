import pytest

import small_lerobot


@pytest.fixture(scope="session")
def stand_in_python(tmp_path_factory):
    return small_lerobot.install(tmp_path_factory.mktemp("runtime"))


@pytest.fixture
def runtime(stand_in_python, monkeypatch):
    monkeypatch.setenv("SKILL_MARSHAL_RUNTIMES", f"lerobot={stand_in_python}")
