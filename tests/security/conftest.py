import signal
from contextlib import contextmanager

import pytest

from sdflmq_pso.brokers.local import free_port
from sdflmq_pso.security.provision import provision
from sdflmq_pso.transport import connection, link
from tests.brokers.servers import Party, mosquitto, running, until


class Site:
    """A provisioned federation, and its Mosquitto."""

    def __init__(self, folder, auth):
        self.folder, self.auth = folder, auth
        done = provision(folder, ["ann", "bob", "cyd"], port=free_port(), auth=auth)
        self.url, self.of = done.url, done.credentials
        self.server = mosquitto(done.configuration, done.register.port)

    def party(self, name, *subscriptions, echoes=()):
        return Party(self.url, subscriptions, self.of(name), echoes)

    def reload(self):
        """Mosquitto finishes a reload before it reads from any client again."""
        count = self.server.log.read_text().count("Reloading config")
        self.server.process.send_signal(signal.SIGHUP)
        until(lambda: self.server.log.read_text().count("Reloading config") > count)


@contextmanager
def serving(folder, auth):
    site = Site(folder, auth)
    with running(site.server):
        # It listens before it has read its key, which `provision` replaces, and before it handles SIGHUP.
        until(lambda: " running" in site.server.log.read_text())
        yield site


@pytest.fixture(params=["password", "certificate"])
def site(request, tmp_path):
    with serving(tmp_path / "a site", request.param) as site:
        yield site


@pytest.fixture
def password_site(tmp_path):
    with serving(tmp_path / "site", "password") as site:
        yield site


@pytest.fixture
def impatient(monkeypatch):
    """For tests that wait for something that never comes."""
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 2.0)
    monkeypatch.setattr(link, "ECHO_SECONDS", 1.0)
