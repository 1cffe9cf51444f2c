"""A broker and other processes of a benchmark, and what they have used."""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from sdflmq_pso.brokers.local import local_broker

PIPE = {"stdout": subprocess.PIPE}
QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "OMP_NUM_THREADS": "1",
}


class Processes(ExitStack):
    """Leaving it ends them. They need Linux's /proc."""

    def __init__(self):
        super().__init__()
        self.named = {}

    def broker(self):
        broker = self.enter_context(local_broker("mosquitto"))
        (self.named["broker"],) = psutil.Process(broker.process.pid).children()
        return broker.url

    def start(self, name, *words, quiet=False, **options):
        """`quiet` drops its standard error, where Flower logs each message."""
        errors = subprocess.DEVNULL if quiet else None
        process = psutil.Popen(
            list(map(str, words)), env=os.environ | QUIET, text=True, stderr=errors, **options
        )
        self.named[name] = self.enter_context(process)
        self.callback(_kill_with_children, process)
        return process

    def server(self, system, python, given):
        """Start the coordinator or Flower's server, and wait until clients can connect."""
        words = python, "-m", "benchmarks.rounds.server", system, json.dumps(given)
        server = self.start("coordinator", *words, quiet=system == "flower", **PIPE)
        self.wait_for(int(given["address"].rpartition(":")[2]), server)
        return server

    def wait_for(self, port, process):
        while True:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return
            assert process.poll() is None, f"nothing came to listen on port {port}"
            time.sleep(0.1)

    def reading(self):
        """The clock, CPU seconds (of each, of all, and those a hypervisor took), and loopback's bytes."""
        each = {name: sum(process.cpu_times()[:2]) for name, process in self.named.items()}
        return each | {
            "wall": time.monotonic(),
            "cpu": sum(each.values()),
            "stolen": psutil.cpu_times().steal,
            "mb": psutil.net_io_counters(pernic=True)["lo"].bytes_sent / 1e6,
        }

    def peak(self, name):
        """Its highest resident memory in MB, less the program files that a kernel can drop."""
        lines = Path(f"/proc/{self.named[name].pid}/status").read_text().splitlines()
        status = dict(line.split()[:2] for line in lines if "kB" in line)
        return round((int(status["VmHWM:"]) - int(status["RssFile:"])) * 1024 / 1e6, 1)

    def follow(self, coordinator, warm, rounds):
        """What one round costs, after `warm` others. The coordinator prints a line at each commit."""
        readings = [self.reading() for _ in zip(range(warm + rounds), coordinator.stdout, strict=False)]
        assert len(readings) == warm + rounds, "the coordinator ended early"
        first, last = readings[warm - 1], readings[-1]
        cost = {key: round((last[key] - first[key]) / rounds, 4) for key in first}
        each = {name: cost.pop(name) for name in self.named}
        return {"each": each, **cost, "peak": {name: self.peak(name) for name in self.named}}


def _kill_with_children(process):
    for own in [] if process.poll() is not None else [*process.children(recursive=True), process]:
        with suppress(psutil.NoSuchProcess):
            own.kill()
