"""How soon `compact` reaches Flower's accuracy, with real training and a link of 2 Mbit/s for each client.

python -m benchmarks.compression.race [ours] [flower] [--flower PYTHON_WITH_FLWR_AND_THIS_PACKAGE]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.networks.charts import FLOWER, OURS
from benchmarks.rounds.processes import PIPE, Processes
from sdflmq_pso.brokers.local import free_port
from tests.faults.link import Link

HERE = Path(__file__).parent
CLIENTS, MBIT, RTT = 10, 2, 0.02
# Ours runs on, in case it needs more rounds than Flower to get within the margin.
ROUNDS, MARGIN = {"flower": 30, "ours": 40}, 0.5


def race(system, python, seed):
    """The seconds and the accuracy of each round. The clock starts before any client connects."""
    with tempfile.TemporaryDirectory() as out, Processes() as processes:
        ours = system == "ours"
        address = processes.broker() if ours else f"127.0.0.1:{free_port()}"
        port = int(address.rpartition(":")[2])

        def start(name, **given):
            words = python, "-m", "benchmarks.compression.racers", json.dumps(given | common)
            return processes.start(name, *words, quiet=not ours, stdin=subprocess.PIPE, **PIPE)

        common, clients = {"system": system, "seed": seed}, []
        server = start("coordinator", address=address, rounds=ROUNDS[system], out=out)
        for index in range(CLIENTS):
            link = processes.enter_context(closing(Link(port, MBIT, RTT)))
            near = link.url if ours else f"127.0.0.1:{link.port}"
            clients.append(start(f"c{index}", address=near, index=index))
        assert all(party.stdout.readline() for party in (server, *clients)), "a party did not start"
        print(file=server.stdin, flush=True)
        processes.wait_for(port, server)
        began = time.time()
        for client in clients:
            print(file=client.stdin, flush=True)
        curve = json.loads(server.stdout.readlines()[-1])
        return [(round(at - began, 2), round(score, 2)) for at, score in curve]


def reached(curve, goal):
    return next(((seconds, round) for round, (seconds, score) in enumerate(curve, 1) if score >= goal), None)


def show(results):
    print("| seed | Flower's accuracy | its 30 rounds, s | within half a point: Flower, s | `compact`, s |")
    print("|---" * 5 + "|")
    for seed, flower in results["flower"].items():
        seconds, accuracy = flower[-1]
        times = (reached(curve, accuracy - MARGIN) for curve in (flower, results["ours"][seed]))
        cells = ["{:.1f} (round {})".format(*own) if own else "never" for own in times]
        print(f"| {seed} | {accuracy:.2f}% | {seconds:.1f} | {' | '.join(cells)} |")


def draw(results):
    picture = Figure(figsize=(7.5, 3.3), layout="constrained")
    axes = picture.subplots()
    for system, label, colour in (
        ("ours", "sdflmq-pso, --codec compact", OURS),
        ("flower", "Flower", FLOWER),
    ):
        for number, curve in enumerate(results[system].values()):
            axes.plot(*zip(*curve, strict=True), color=colour, alpha=0.8, label=None if number else label)
    axes.set_title("Fashion-MNIST on ten links of 2 Mbit/s", fontsize=10)
    axes.set(xlabel="seconds", ylabel="test accuracy, %", xlim=(0, None), ylim=(60, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    return picture


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("systems", nargs="*", help="ours, flower; with none, show the stored results")
    parser.add_argument("--flower", default=sys.executable)
    parser.add_argument("--seeds", nargs="+", default=["11", "12", "13"])
    parser.add_argument("--out", type=Path, default=HERE / "race.json")
    parser.add_argument("--chart", type=Path, default=HERE.parents[1] / "docs/images/compact-race.png")
    given = parser.parse_args()
    results = json.loads(given.out.read_text()) if given.out.exists() else {system: {} for system in ROUNDS}
    for seed in given.seeds:
        for system in given.systems:
            python = given.flower if system == "flower" else sys.executable
            results[system][seed] = race(system, python, int(seed))
            given.out.write_text(json.dumps(results) + "\n")
    if results["ours"].keys() == results["flower"].keys():
        show(results)
        draw(results).savefig(given.chart, dpi=110)


if __name__ == "__main__":
    main()
