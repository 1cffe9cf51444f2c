"""A round on slow links and across sites, beside Flower's on the same links.

python -m benchmarks.networks --flower PYTHON_WITH_FLWR [SCENARIO ...]

A run replaces the stored one of its scenario and seed. The table and the charts show all that are stored.
"""

import argparse
import json
import sys
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from benchmarks.networks import charts, figures
from benchmarks.networks.measure import measure
from benchmarks.networks.scenarios import SCENARIOS

HERE = Path(__file__).parent
# Flower's round is the same from the second on. On loopback it is brief, and varies.
FLOWER_ROUNDS, FLOWER_ROUNDS_ON_LOOPBACK = 4, 12


def plan(given):
    """The arguments of `measure`, by the key that its result is stored under."""
    runs = {}
    for seed in given.seeds:
        for name in given.scenarios or SCENARIOS:
            scenario = SCENARIOS[name]
            fleet, first = scenario.fleet, seed == given.seeds[0]
            if given.flower and scenario.against == "Flower" and (first or fleet.bound_by_cpu):
                rounds = FLOWER_ROUNDS_ON_LOOPBACK if fleet.bound_by_cpu else FLOWER_ROUNDS
                key = f"flower-{fleet.name}/{seed if fleet.bound_by_cpu else 0}"
                runs[key] = {"system": "flower", "python": given.flower, "fleet": fleet, "rounds": rounds}
            if first or not scenario.once:
                own = {"system": "ours", "python": sys.executable, "fleet": fleet, "rounds": scenario.rounds}
                runs[f"{name}/{seed}"] = own | scenario.settings | {"seed": seed}
    return runs


def attempt(**arguments):
    try:
        return measure(**arguments)
    except AssertionError as error:
        return {"failure": str(error)}


def carry_out(runs, at_once, limit):
    """Each key and result, as it comes. Each run's links have a process to themselves."""
    with ProcessPoolExecutor(at_once) as pool:
        futures = {pool.submit(attempt, limit=limit, **run): key for key, run in runs.items()}
        try:
            yield from ((futures[future], future.result()) for future in as_completed(futures))
        finally:
            pool.shutdown(cancel_futures=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument("--flower", help="a Python that has flwr; without it, Flower's stored runs count")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--at-once", type=int, default=4, help="of the runs that mostly wait for their links")
    parser.add_argument("--limit", type=float, default=480, help="the seconds after which a run has failed")
    parser.add_argument("--out", type=Path, default=HERE / "results.json")
    parser.add_argument("--charts", type=Path, metavar="FOLDER", help="draw the charts there")
    parser.add_argument("--show", action="store_true", help="run nothing")
    given = parser.parse_args()
    if unknown := set(given.scenarios) - SCENARIOS.keys():
        parser.error(f"there is no scenario {min(unknown)!r}")
    results = json.loads(given.out.read_text()) if given.out.exists() else {}
    runs, began = {} if given.show else plan(given), time.monotonic()
    for alone in (False, True):
        own = {key: run for key, run in runs.items() if run["fleet"].bound_by_cpu == alone}
        for key, result in carry_out(own, 1 if alone else given.at_once, given.limit):
            results[key] = result
            given.out.write_text(json.dumps(results, separators=(",", ":")) + "\n")
            news = result.get("failure") or " ".join(f"{cost['seconds']:.2f}" for cost in result["rounds"])
            print(f"{time.monotonic() - began:4.0f} s  {key}: {news}", file=sys.stderr)
    print(figures.table(results))
    if given.charts:
        charts.draw(figures.gather(results), given.charts)


if __name__ == "__main__":
    main()
