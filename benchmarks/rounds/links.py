"""Ten clients on unequal links, with each codec and placement: `python -m benchmarks.rounds.links`."""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from statistics import mean, median

import sdflmq_pso as fl
from benchmarks.rounds.processes import Processes
from tests.faults.link import Link

HERE = Path(__file__).parent
PARAMETERS, ROUNDS, SEEDS = 100_000, 30, (0, 1)
FAST = {"c2", "c5", "c7"}
# Each way, in Mbit/s.
FAST_RATE, SLOW_RATE = 40, 4


def measure(codec, placement, seed):
    with tempfile.TemporaryDirectory() as out, Processes() as processes:
        url = processes.broker()
        for index in range(10):
            rate = FAST_RATE if f"c{index}" in FAST else SLOW_RATE
            link = Link(int(url.rpartition(":")[2]), rate)
            processes.callback(link.close)
            processes.start(index, sys.executable, HERE / "client.py", "ours", link.url, PARAMETERS, index)
        settings = {"codec": codec, "placement": placement, "seed": seed, "depth": 2, "width": 2}
        return fl.coordinate(url, min_clients=10, rounds=ROUNDS, out=out, **settings).rounds


def main():
    print("| codec | placement | total, s | last ten rounds, s each | their slots on slow links |")
    print("|---" * 5 + "|")
    cases = list(product(("binary", "int8"), ("random", "pso")))
    with ThreadPoolExecutor(4) as pool:
        futures = {case: [pool.submit(measure, *case, seed) for seed in SEEDS] for case in cases}
        for (codec, placement), own in futures.items():
            runs = [future.result() for future in own]
            late = [record for rounds in runs for record in rounds[-10:]]
            slots = [name not in FAST for record in late for name in set(record.parent.values()) - {None}]
            totals = ", ".join(f"{sum(record.delay for record in rounds):.0f}" for rounds in runs)
            usual = median(record.delay for record in late)
            print(f"| {codec} | {placement} | {totals} | {usual:.2f} | {mean(slots):.0%} |")


if __name__ == "__main__":
    main()
