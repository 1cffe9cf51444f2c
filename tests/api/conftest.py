import pytest

from tests.api.clients import Plant


@pytest.fixture
def plant(broker, federation, tmp_path, monkeypatch):
    monkeypatch.setattr("sdflmq_pso.api.runs.draw", lambda folder: None)
    return Plant(broker, federation, tmp_path)
