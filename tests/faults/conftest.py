"""These tests mostly wait, so all that take `rig` run at once on threads, each with a rig of its own.

Besides `rig`, such a test may take its parameters, but no fixture.
"""

import inspect
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sdflmq_pso.testbed.brokers import find_mosquitto
from tests.faults.rig import Rig
from tests.needs import need

AT_ONCE = 14
# The longest start first, so that the others fill the time beside them.
LONGEST = ("test_soak.py", "test_partition.py", "test_coordinator.py")


def _play(item, folder):
    given = item.callspec.params if hasattr(item, "callspec") else {}
    with Rig(folder) as rig:
        item.obj(rig=rig, **given)


def _is_scenario(item):
    return item.path.parent == Path(__file__).parent and "rig" in inspect.signature(item.obj).parameters


@pytest.fixture(scope="session")
def rig(request, tmp_path_factory):
    """Starts every selected scenario, and gives their futures."""
    need(find_mosquitto(), "Mosquitto is not installed")
    pool = ThreadPoolExecutor(AT_ONCE)
    items = sorted(
        filter(_is_scenario, request.session.items), key=lambda item: item.path.name not in LONGEST
    )
    yield {item: pool.submit(_play, item, tmp_path_factory.mktemp("faults")) for item in items}
    pool.shutdown(cancel_futures=True)


def pytest_pyfunc_call(pyfuncitem):
    if not _is_scenario(pyfuncitem):
        return None
    pyfuncitem.funcargs["rig"][pyfuncitem].result()
    return True
