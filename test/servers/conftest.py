import pytest

from policy_server import PolicyServer, network


@pytest.fixture
def serve(monkeypatch):
    """Starts a server, by default of the better `reach`, and lists it."""
    started = []

    def start(infer=None, **options):
        started.append(PolicyServer(infer or network(), **options))
        monkeypatch.setenv("SKILL_MARSHAL_POLICY_SERVERS", ", ".join(each.address for each in started))
        return started[-1]

    yield start
    for each in started:
        each.die()
