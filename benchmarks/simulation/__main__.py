"""Many clients, of which 50 train in each round: here, as a plain loop, on Dask, and under pfl-research."""

import argparse
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from benchmarks.quickstart.figures import resident, spread

COLUMNS = {"time, s": ".1f", "to the first round's end, s": ".1f", "a later round, s": ".3f"}
COLUMNS |= {"accuracy": ".3f", "memory, GB": ".2f"}


def measure(system, clients, seed, args):
    python = args.pfl.absolute() if system == "pfl" else sys.executable
    orders = {"system": system, "clients": clients, "seed": seed, "data": str(args.data)}
    orders |= {"rounds": args.rounds, "channels": args.channels}
    command, peak = [python, Path(__file__).with_name("systems.py"), json.dumps(orders)], 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"OMP_NUM_THREADS": "1"}) as run:
        while run.poll() is None:
            peak = max(peak, resident())
            with suppress(subprocess.TimeoutExpired):
                run.communicate(timeout=0.25)
        if run.returncode:
            sys.exit(f"{system} failed")
        return *json.loads(run.communicate()[0].splitlines()[-1]), peak / 1e9


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--systems", nargs="+", choices=["plain", "ours", "dask"], default=["plain", "ours"])
parser.add_argument("--pfl", type=Path, help="a Python that has pfl and torch, to run that too")
parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
parser.add_argument("--clients", type=int, nargs="+", default=[1000])
parser.add_argument("--rounds", type=int, default=40)
parser.add_argument("--channels", type=int, default=2, help="of the first layer; the others grow with it")
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
args = parser.parse_args()

systems = [*args.systems, *(["pfl"] if args.pfl else [])]
results = {(system, clients): [] for system in systems for clients in args.clients}
for seed in args.seeds:
    for case, found in results.items():
        found.append(measure(*case, seed, args))
        print(f"seed {seed}:", *case, *map(format, found[-1], COLUMNS.values()), flush=True)
print(f"| system | clients | {' | '.join(COLUMNS)} |\n{'|---' * (len(COLUMNS) + 2)}|")
for (system, clients), found in results.items():
    cells = map(spread, zip(*found, strict=True), COLUMNS.values())
    print(f"| {system} | {clients:,} | {' | '.join(cells)} |")
