"""How soon each option for slow clients reaches what waiting for all does, with real clients and brokers.

python -m benchmarks.stragglers [RULE ...]
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from benchmarks.rounds.processes import PIPE, Processes
from benchmarks.stragglers import figures
from benchmarks.stragglers.coordinator import RULES
from benchmarks.stragglers.task import SPLITS
from sdflmq_pso.brokers.local import local_broker


def measure(rule, split, seed):
    with local_broker("mosquitto") as broker, Processes() as processes:
        words = sys.executable, "-m", "benchmarks.stragglers.coordinator", broker.url, rule, seed
        coordinator = processes.start("coordinator", *words, **PIPE)
        processes.start(
            "clients", sys.executable, "-m", "benchmarks.stragglers.clients", broker.url, split, seed
        )
        return {"rule": rule, "split": split, "seed": seed, **json.loads(coordinator.stdout.read())}


def show(results):
    rows = [["split", "rule", "rounds", "sooner", "accuracy", "on classes 8 and 9", "slow clients' weight"]]
    for split, rule in product(SPLITS, RULES):
        waits = {
            run["seed"]: run["curve"] for run in results if (run["split"], run["rule"]) == (split, "wait")
        }
        if runs := [run for run in results if (run["split"], run["rule"]) == (split, rule)]:
            cells = figures.cells([run["curve"] for run in runs], [waits[run["seed"]] for run in runs])
            rounds = figures.spread([len(run["curve"]) for run in runs], 0)
            rows.append(
                [split, rule, rounds, *cells, figures.spread([run["slow_weight"] for run in runs], 2)]
            )
    print(figures.markdown(rows))
    print(f"\n{sum(run['retried'] for run in results)} rounds took a second attempt.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rules", nargs="*", metavar="RULE", default=list(RULES), help=", ".join(RULES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument(
        "--at-once", type=int, default=4, help="how many runs go at once, beside the waiting ones"
    )
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("results.jsonl"))
    parser.add_argument("--show", action="store_true", help="only print the stored runs")
    given = parser.parse_args()
    if unknown := set(given.rules) - RULES.keys():
        parser.error(f"there is no rule {min(unknown)!r}")
    if not given.show:
        fleets = list(product(SPLITS, given.seeds))
        # Waiting takes hardly any CPU, so those runs go beside the others.
        with ThreadPoolExecutor(len(fleets)) as idle, ThreadPoolExecutor(given.at_once) as busy:
            runs = [
                (idle if rule == "wait" else busy).submit(measure, rule, *fleet)
                for rule, fleet in product(dict.fromkeys(["wait", *given.rules]), fleets)
            ]
            with given.out.open("w") as out:
                for run in runs:
                    print(json.dumps(run.result(), separators=(",", ":")), file=out, flush=True)
    show([json.loads(line) for line in given.out.read_text().splitlines()])


if __name__ == "__main__":
    main()
