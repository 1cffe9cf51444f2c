"""The time that each kind of fault costs: `python -m benchmarks.faults.cost`.

Five client processes train by sleeping, so the figures hold on a busy machine. One fault strikes round 2.
Its cost is the time from the start of that round to the start of the next, less that time without a fault.
"""

import argparse
import json
import signal
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tests.faults.rig import FIXED, NAMES, SIZE, Rig

# The shortest that has the default's heartbeat of 4 s.
ROUND_TIMEOUT = 60


def kill(name, rig):
    rig.clients[name].kill()


def kill_while_sending(name, rig):
    link = rig.links[name]
    link.stall_after(5 * rig.size, "up")
    rig.until(lambda: link.stalled, "half the update is out")
    rig.kill(name)


def break_link(name, rig):
    rig.links[name].sever()
    rig.links[name].mend()


def restart_broker(rig):
    rig.broker.stop()
    rig.broker.start()


def restart_coordinator(rig):
    rig.coordinator.kill()
    rig.resume()


FAULTS = {
    "none": lambda rig: None,
    "trainer killed": partial(kill, "left"),
    "middle aggregator killed": partial(kill, "middle"),
    "root killed": partial(kill, "root"),
    "middle aggregator killed while sending": partial(kill_while_sending, "middle"),
    "root killed while sending": partial(kill_while_sending, "root"),
    "middle aggregator's connection reset": partial(break_link, "middle"),
    "middle aggregator frozen": lambda rig: rig.clients["middle"].signal(signal.SIGSTOP),
    "middle aggregator cut off": lambda rig: rig.links["middle"].stall(),
    "trainer never finishes": lambda rig: rig.hold("left", 2),
    "broker restarted": restart_broker,
    "coordinator killed and resumed": restart_coordinator,
}


def measure(fault, seconds, size):
    """The fault strikes half-way through the training, unless its name gives another moment."""
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
        rig.size = size
        rig.start([], linked=["middle", "root"], **FIXED, min_clients=len(NAMES), round_timeout=ROUND_TIMEOUT)
        for name in NAMES:
            rig.start_client(name, seconds=seconds)
        rig.see("side", "began", 2)
        time.sleep(seconds / 2)
        FAULTS[fault](rig)
        rig.see("side", "began", 3)
        assert rig.coordinator.wait() == 0
        rig.check_models()
        began = {e["round"]: e["time"] for e in reversed(rig.events("side")) if e["event"] == "began"}
        return began[3] - began[2]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3.0, help="of training in a round")
    parser.add_argument("--size", type=int, default=SIZE, help="parameters in the model")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--at-once", type=int, default=6)
    parser.add_argument("--only", default="", help="faults whose name holds this")
    parser.add_argument("--out", type=Path, help="a JSON file for every measured time")
    given = parser.parse_args()
    faults = [fault for fault in FAULTS if fault == "none" or given.only in fault]
    times = {fault: [] for fault in faults}
    with ThreadPoolExecutor(given.at_once) as pool:
        plan = faults * given.repeats
        results = pool.map(partial(measure, seconds=given.seconds, size=given.size), plan)
        for fault, seconds in zip(plan, results, strict=True):
            times[fault].append(round(seconds, 3))
            if given.out:
                settings = {"seconds": given.seconds, "size": given.size, "round_timeout": ROUND_TIMEOUT}
                given.out.write_text(json.dumps(settings | {"times": times}, indent=1) + "\n")
    usual = statistics.median(times.pop("none"))
    print(f"A round without a fault takes {usual:.2f} s.\n")
    print("| fault | median cost, s | worst, s | median, in rounds |\n|---|---|---|---|")
    for fault, seconds in times.items():
        median, worst = statistics.median(seconds) - usual, max(seconds) - usual
        print(f"| {fault} | {median:.2f} | {worst:.2f} | {median / usual:.2f} |")


if __name__ == "__main__":
    main()
