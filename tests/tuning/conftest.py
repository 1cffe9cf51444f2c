import pytest

from tests.tuning.plant import Plant


@pytest.fixture
def plant(broker, federation, tmp_path):
    return Plant(broker, federation, tmp_path)
