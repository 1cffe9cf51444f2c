"""What a round costs without training, in turns with Flower.

python -m benchmarks.rounds --flower PYTHON_WITH_FLWR [CASE ...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.rounds.client import check_mean
from benchmarks.rounds.processes import Processes
from sdflmq_pso.brokers.local import free_port

HERE = Path(__file__).parent
WARM, PARAMETERS = 2, 1_800_000
# The trees are fixed only so that each process keeps one role, whose memory can be told.
TREE = {"c1": "c0", "c2": "c0"} | {f"c{index}": f"c{1 + index % 2}" for index in range(3, 10)}
SHAPE = {"depth": 2, "width": 2}


def star(children):
    tree = {f"c{index + 1}": "c0" for index in range(children)}
    return {"clients": children + 1, "codec": "binary", "placement": "fixed", "tree": tree, "rounds": 4}


CASES = {
    "flower": {"system": "flower"},
    "binary": {"codec": "binary", **SHAPE},
    "json": {"codec": "json", "rounds": 5, **SHAPE},
    "fp16": {"codec": "fp16", **SHAPE},
    "int8": {"codec": "int8", **SHAPE},
    "tiny": {"codec": "json", "parameters": 600, "rounds": 100, **SHAPE},
    "roles": {"codec": "binary", "placement": "fixed", "tree": TREE},
    "tenfold": {"codec": "binary", "placement": "fixed", "tree": TREE, "parameters": 18_000_000, "rounds": 4},
    "3-children": star(3),
    "30-children": star(30),
}


def measure(flower, system="ours", clients=10, parameters=PARAMETERS, rounds=12, **settings):
    # Two rounds more than are timed, so that all still live when they are read.
    total = WARM + rounds + 2
    with tempfile.TemporaryDirectory(dir=HERE) as out, Processes() as processes:
        if system == "ours":
            python, address, settings["out"] = sys.executable, processes.broker(), out
        else:
            python, address, settings["parameters"] = flower, f"127.0.0.1:{free_port()}", parameters
        server = processes.server(
            system, python, {"address": address, "clients": clients, "rounds": total, **settings}
        )
        for index in range(clients):
            words = python, HERE / "client.py", system, address, parameters, index
            processes.start(f"c{index}", *words, quiet=system == "flower")
        cost = processes.follow(server, WARM, rounds)
        check_mean(float(server.stdout.read()), parameters, [range(clients)] * total)
    return cost


def time_help():
    began = time.monotonic()
    subprocess.run([Path(sys.executable).with_name("sdflmq-pso"), "--help"], check=True, capture_output=True)
    return time.monotonic() - began


def show(results):
    """`c0` is the root where the tree is fixed, and the last client is a leaf."""
    print("| case | a round, s | range | of Flower's | CPU, s | MB sent | coordinator or server, MB ", end="")
    print("| largest client, MB | first client, MB | last client, MB |")
    print("|---" * 10 + "|")
    flower = [turn["wall"] for turn in results.get("flower", ())]
    for case, turns in results.items():
        walls = [turn["wall"] for turn in turns]
        peaks = {name: max(turn["peak"][name] for turn in turns) for name in turns[0]["peak"]}
        clients = [size for name, size in peaks.items() if name[1:].isdigit()]
        comparable = flower and not {"clients", "parameters"} & CASES[case].keys()
        cells = [case, f"{median(walls):.3f}", f"{min(walls):.3f} to {max(walls):.3f}"]
        cells.append(f"{median(walls) / median(flower):.2f}" if comparable else "")
        cells += [f"{median(turn[key] for turn in turns):.2f}" for key in ("cpu", "mb")]
        cells += [f"{size:.0f}" for size in (peaks["coordinator"], max(clients), clients[0], clients[-1])]
        print(f"| {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--flower", default=sys.executable, help="a Python that has flwr")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--out", type=Path, default=HERE / "results.json")
    given = parser.parse_args()
    results = {case: [] for case in given.cases}
    for _ in range(given.turns):
        for case, turns in results.items():
            turns.append(measure(given.flower, **CASES[case]))
            given.out.write_text(json.dumps(results) + "\n")
    show(results)
    shares = [turn["stolen"] / turn["wall"] / os.cpu_count() for turns in results.values() for turn in turns]
    print(f"\nOther virtual machines took {median(shares):.0%} of the CPU, and at worst {max(shares):.0%}.")
    print(f"--help takes {median(time_help() for _ in range(9)):.2f} s")


if __name__ == "__main__":
    main()
