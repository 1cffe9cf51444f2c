from contextlib import closing

import pytest

from tests.service.plant import Plant


@pytest.fixture
def plant(broker, federation, tmp_path):
    with closing(Plant(broker, federation, tmp_path)) as own:
        yield own
