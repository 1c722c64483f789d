import pytest

from gym_tasks import allow


@pytest.fixture(autouse=True)
def _allow_modules_and_a_runtime(monkeypatch):
    allow(monkeypatch)
