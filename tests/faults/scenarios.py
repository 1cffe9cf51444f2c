"""A pytest plugin. Tests that take `rig` mostly wait, so those of one folder run at once on threads.

Besides `rig`, such a test may take its parameters, but no fixture.
"""

import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest

from sdflmq_pso.brokers.local import find_mosquitto
from tests.faults.rig import Rig
from tests.needs import need

# The first scenario that pytest waits for may be the last of its folder to start.
FOLDER_SECONDS = 900


def is_scenario(item):
    return "rig" in inspect.signature(item.obj).parameters


def _play(item, folder):
    given = item.callspec.params if hasattr(item, "callspec") else {}
    with Rig(folder) as rig:
        item.obj(rig=rig, **given)


def _companions(item):
    """The scenarios that this process will be asked for. Only `loadgroup` gives one worker all of them."""
    if hasattr(item.config, "workerinput") and not item.config.getoption("loadgroup"):
        return [item]
    beside = [other for other in item.session.items if other.path.parent == item.path.parent]
    # The longest start first, so that the others fill the time beside them.
    return sorted(filter(is_scenario, beside), key=lambda other: not other.get_closest_marker("long"))


@pytest.fixture(scope="session")
def rig(pytestconfig, tmp_path_factory):
    """Gives a scenario's future, and starts its companions with it."""
    need(find_mosquitto(), "Mosquitto is not installed")
    pool, futures = ThreadPoolExecutor(pytestconfig.getoption("at_once")), {}

    def future(item):
        for other in () if item in futures else _companions(item):
            futures[other] = pool.submit(_play, other, tmp_path_factory.mktemp(other.path.parent.name))
        return futures[item]

    yield future
    pool.shutdown(cancel_futures=True)


def pytest_addoption(parser):
    parser.addoption("--at-once", type=int, default=12, help="scenarios; a busy machine needs fewer")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: a scenario that starts before the others of its folder")


def pytest_collection_modifyitems(items):
    for item in filter(is_scenario, items):
        item.add_marker(pytest.mark.timeout(FOLDER_SECONDS))


def pytest_pyfunc_call(pyfuncitem):
    if not is_scenario(pyfuncitem):
        return None
    pyfuncitem.funcargs["rig"](pyfuncitem).result()
    return True
