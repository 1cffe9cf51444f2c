"""What masks cost in CPU, bytes and memory, in turns with plain rounds and with Flower's SecAgg+.

python -m benchmarks.privacy.cost [--flower PYTHON_WITH_FLWR] [CASE ...]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import mean

from benchmarks.rounds import client
from benchmarks.rounds.processes import PIPE, Processes
from benchmarks.stragglers.figures import markdown, spread
from sdflmq_pso import load_run

WARM, PARAMETERS, A_PROCESS = 1, 1_800_000, 100
# The trees are fixed only so that each process keeps one role. `c0` is the root, and the last client a leaf.
TREE = {"c1": "c0", "c2": "c0"} | {f"c{index}": f"c{1 + index % 2}" for index in range(3, 10)}
TEN = {"clients": 10, "placement": "fixed", "tree": TREE}


def star(children):
    tree = {f"c{index + 1}": "c0" for index in range(children)}
    return {"clients": children + 1, "placement": "fixed", "tree": tree, "mask": True, "rounds": 2}


CASES = {
    "plain": TEN,
    "masked": TEN | {"mask": True},
    "noised": TEN | {"epsilon": 1000, "delta": 1e-5, "clip": 14, "rounds": 2},
    "3-children": star(3),
    "30-children": star(30),
}
CASES |= {
    f"{kind}-{clients}": {"clients": clients, "parameters": 1000, "rounds": 2, "mask": kind == "masked"}
    for clients in (50, 100, 300)
    for kind in ("plain", "masked")
}


def measure(clients, parameters=PARAMETERS, rounds=6, **settings):
    # More rounds than are timed, so that all still live when they are read.
    total = WARM + rounds + (1 if clients > 100 else 2)
    hosts = clients if parameters == PARAMETERS else max(2, clients // A_PROCESS)
    with tempfile.TemporaryDirectory() as out, Processes() as processes:
        url = processes.broker()
        given = {"address": url, "clients": clients, "rounds": total, "out": out, "codec": "binary"}
        server = processes.server("ours", sys.executable, given | settings)
        for host in range(hosts):
            indices = range(host, clients, hosts)
            processes.start(f"c{host}", sys.executable, client.__file__, "ours", url, parameters, *indices)
        cost = processes.follow(server, WARM, rounds)
        found = float(server.stdout.read())
        records = load_run(out).rounds
    if "epsilon" not in settings:
        client.check_mean(found, parameters, [[int(name[1:]) for name in r.contributors] for r in records])
    if troubled := [r for r in records if (len(r.contributors), r.attempts) != (clients, 1)]:
        print(f"{len(troubled)} of {total} rounds of {clients} clients lost one, or were tried again.")
    cost["troubled"] = [[r.round, len(r.contributors), r.attempts, *set(r.failed.values())] for r in troubled]
    return cost | {"client": sum(cost["each"][f"c{host}"] for host in range(hosts)) / clients, "hosts": hosts}


def measure_flower(python):
    with Processes() as processes:
        words = python, "-m", "benchmarks.privacy.flower_secagg", TEN["clients"], PARAMETERS, 3
        return json.loads(processes.start("flower", *words, quiet=True, **PIPE).stdout.read())


def show(results):
    flower = results.pop("flower", [])
    rows = [["case", "a round, s", "CPU of all, s", "a client's", "the coordinator's", "MB sent"]]
    rows[0] += ["coordinator, MB", "root, MB", "largest client, MB", "leaf, MB"]
    for case, turns in results.items():
        row = [case, *(spread([turn[key] for turn in turns], 2) for key in ("wall", "cpu"))]
        row.append(spread([turn["client"] for turn in turns], 3))
        row.append(spread([turn["each"]["coordinator"] for turn in turns], 2))
        row.append(f"{mean(turn['mb'] for turn in turns):.1f}")
        peaks = {name: max(turn["peak"][name] for turn in turns) for name in turns[0]["peak"]}
        own = [peaks[f"c{host}"] for host in range(turns[0]["hosts"])]
        sizes = [f"{size:.0f}" for size in (peaks["coordinator"], own[0], max(own), own[-1])]
        rows.append(row + (sizes if len(own) == CASES[case]["clients"] else [sizes[0], "", "", ""]))
    print(markdown(rows))
    if flower:
        rows = [["Flower, without transport", "a client's CPU, s", "the server's", "largest error"]]
        for kind in ("plain", "masked"):
            seconds = [spread([turn[kind][key] for turn in flower], 3) for key in ("client", "server")]
            rows.append([kind, *seconds, f"{max(turn[kind]['error'] for turn in flower):.1e}"])
        print(f"\n{markdown(rows)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--flower", help="a Python that has flwr")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--out", type=Path, help="a JSON file for all readings")
    given = parser.parse_args()
    if unknown := set(given.cases) - CASES.keys():
        parser.error(f"there is no case {min(unknown)!r}")
    results = {case: [] for case in [*given.cases, *(["flower"] if given.flower else [])]}
    for _ in range(given.turns):
        for case, turns in results.items():
            turns.append(measure_flower(given.flower) if case == "flower" else measure(**CASES[case]))
            if given.out:
                given.out.write_text(json.dumps(results) + "\n")
    show(results)


if __name__ == "__main__":
    main()
