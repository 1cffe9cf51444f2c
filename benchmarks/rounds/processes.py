"""A broker and other processes of a benchmark, and what they have used."""

import os
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from sdflmq_pso.testbed.brokers import local_broker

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

    def start(self, name, *words, **options):
        process = psutil.Popen(list(map(str, words)), env=os.environ | QUIET, text=True, **options)
        self.named[name] = self.enter_context(process)
        self.callback(lambda: process.poll() is None and process.kill())
        return process

    def reading(self):
        """The clock, CPU seconds (of each, of all, and those a hypervisor took), and loopback's bytes."""
        each = {name: sum(process.cpu_times()[:2]) for name, process in self.named.items()}
        return each | {
            "wall": time.monotonic(),
            "cpu": sum(each.values()),
            "stolen": psutil.cpu_times().steal,
            "mb": psutil.net_io_counters(pernic=True)["lo"].bytes_sent / 1e6,
        }

    def peaks(self):
        """The highest resident memory of each in MB, less the program files that a kernel can drop."""
        return {name: _peak(process.pid) for name, process in self.named.items()}

    def follow(self, coordinator, warm, rounds):
        """What one round costs, after `warm` others. The coordinator prints a line at each commit."""
        readings = [self.reading() for _ in zip(range(warm + rounds), coordinator.stdout, strict=False)]
        assert len(readings) == warm + rounds, "the coordinator ended early"
        first, last = readings[warm - 1], readings[-1]
        cost = {key: round((last[key] - first[key]) / rounds, 4) for key in first}
        return {"each": {name: cost.pop(name) for name in self.named}, **cost, "peak": self.peaks()}


def _peak(pid):
    status = dict(
        line.split()[:2] for line in Path(f"/proc/{pid}/status").read_text().splitlines() if "kB" in line
    )
    return round((int(status["VmHWM:"]) - int(status["RssFile:"])) * 1024 / 1e6, 1)
