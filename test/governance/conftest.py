import itertools
import random

import pytest

from coins import Desk
from skill_marshal_core.evaluation import stream


@pytest.fixture
def seeded_streams(monkeypatch):
    """`certified` draws its seeds fresh. A test draws the same ones every time."""
    source = random.Random(0)
    monkeypatch.setattr(stream, "new_stream", lambda: source.randbytes(16).hex())


@pytest.fixture
def desk(tmp_path, seeded_streams):
    desks, numbers = [], itertools.count()

    def make(**settings):
        desks.append(Desk(tmp_path / f"library{next(numbers)}", **settings))
        return desks[-1]

    yield make
    for each in desks:
        each.library.close()
