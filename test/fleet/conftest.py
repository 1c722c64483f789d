import pytest

from plant import Plant


@pytest.fixture
def plant(tmp_path):
    plant = Plant(tmp_path / "library")
    yield plant
    plant.library.close()
