import pytest

from gym_tasks import allowed


@pytest.fixture(autouse=True)
def _allow_modules_and_a_runtime(monkeypatch):
    with allowed(monkeypatch):
        yield
