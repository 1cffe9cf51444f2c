from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache

import pytest

from sdflmq_pso.api import local
from tests.gateway.models import trained
from tests.gateway.rig import Bench


@pytest.fixture
def new_bench(tmp_path):
    """Each call closes the bench before it, as a restart does."""
    with ExitStack() as held:

        def make(**options):
            held.close()
            bench = Bench(tmp_path / "state", **options)
            held.callback(bench.close)
            return bench

        yield make


@pytest.fixture
def bench(new_bench):
    return new_bench()


@pytest.fixture(scope="session")
def model_of(tmp_path_factory):
    """Gives the run folder and the model for some params, which are trained once."""

    @cache
    def train(**params):
        with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(2) as executor:
            patch.setattr(
                local, "ProcessLauncher", lambda client, *_: local.ExecutorLauncher(executor, client, 60)
            )
            return trained(tmp_path_factory.mktemp("model"), **params)

    return train


@pytest.fixture
def forecaster(model_of):
    return model_of(target="ENERGY.Power", lags=4)
