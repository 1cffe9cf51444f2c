import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import settings

from sdflmq_pso.brokers.local import find_mosquitto, local_broker
from tests.needs import need

pytest_plugins = ["tests.faults.scenarios", "tests.scheduling"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# The URL of a broker of your own, to run the end-to-end tests against it too.
OWN_BROKER = os.environ.get("SDFLMQ_TEST_BROKER")

for name in [name for name in os.environ if name.startswith("SDFLMQ_") and name != "SDFLMQ_BASE"]:
    del os.environ[name]

# Under nohup or `&`, the processes that tests signal would inherit that these are ignored.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def mosquitto():
    """The URL of a Mosquitto that tests share, each in a federation of its own."""
    need(find_mosquitto(), "Mosquitto is not installed")
    with local_broker("mosquitto") as broker:
        yield broker.url


@pytest.fixture(scope="session")
def amqtt():
    with local_broker("amqtt") as broker:
        yield broker.url


@pytest.fixture(params=["mosquitto", "amqtt", *(["own"] if OWN_BROKER else [])])
def each_broker(request):
    return OWN_BROKER if request.param == "own" else request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def broker(request):
    """The best broker at hand."""
    return request.getfixturevalue("mosquitto" if find_mosquitto() else "amqtt")


@pytest.fixture
def federation():
    return f"test-{os.urandom(4).hex()}"


@pytest.fixture
def clients_on_threads(monkeypatch):
    """Local clients run in this process. For a test of something else, that saves each one's imports."""
    from sdflmq_pso.api import local

    executor = ThreadPoolExecutor(32)
    monkeypatch.setattr(
        local, "ProcessLauncher", lambda client, *_: local.ExecutorLauncher(executor, client, 60)
    )
    yield
    executor.shutdown(wait=False)
