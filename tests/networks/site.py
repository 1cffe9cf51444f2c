"""A site of a rig: `sdflmq-pso broker --site`, behind a link to the hub."""

import socket
from contextlib import closing, suppress

import psutil

from sdflmq_pso.brokers.local import free_port
from tests.faults.link import HOST, Link
from tests.faults.processes import command_line, until


class Site:
    def __init__(self, rig, name, clients, **shape):
        """Its clients are NAME1, NAME2 and so on. They connect here once they are started."""
        if not rig.broker:
            rig.start_broker()
        self.name, self.names = name, [f"{name}{number + 1}" for number in range(clients)]
        self.link = rig.enter_context(closing(Link(rig.broker.port, **shape)))
        self.port = free_port()
        self.url = f"mqtt://{HOST}:{self.port}"
        self._rig = rig
        rig.homes |= dict.fromkeys(self.names, self)
        self.start()

    def start(self):
        words = ["broker", "--port", str(self.port), "--site", self.name, "--hub", self.link.url]
        self._process = self._rig.spawn(f"site-{self.name}", command_line, words=words)
        until(lambda: self._listens() or self._process.status is not None, f"site {self.name} listens")
        assert self._process.status is None

    def kill(self):
        for child in self._process.children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self._process.kill()
        until(lambda: not self._listens(), f"site {self.name} is gone")

    def _listens(self):
        with suppress(OSError), socket.create_connection((HOST, self.port)):
            return True
        return False
