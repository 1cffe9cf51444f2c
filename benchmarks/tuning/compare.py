"""Replays pso-race and its rivals on the tables of curves, and prints the manual's figures.

python -m benchmarks.tuning.compare [--again] [--development] [--seeds N] [SEARCH ...]

Each winner is kept in winners.json, so a second start goes on from there. --again forgets those of
pso-race.
"""

import argparse
import json
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.tuning.curves import DEVELOPMENT, HELD_OUT
from benchmarks.tuning.fedavg import ROUNDS
from benchmarks.tuning.tables import load, play, play_optuna
from sdflmq_pso.tuning import create_search
from sdflmq_pso.tuning.race import Race
from sdflmq_pso.tuning.search import Limits
from sdflmq_pso.tuning.space import parse_space

WINNERS = Path(__file__).parent / "winners.json"
BUDGETS = (150, 300)
# 4% of the 7,500 rounds of the traffic grid.
GRID = "traffic-grid", 300
# The search was designed with lower seeds.
FIRST_SEED = 1000


class RandomMoves(Race):
    """The ablation: as many candidates, drawn from anywhere."""

    def _draw(self, path, leader, count, rng):
        return rng.random((count, len(leader)))


def own(name, table, budget, seed):
    return play(table, create_search(name, table.grid, rounds=ROUNDS, budget=budget, seed=seed))


def ablated(table, budget, seed):
    return play(table, RandomMoves(parse_space(table.grid), Limits(ROUNDS, budget), seed))


OPTUNA = {
    "TPE": partial(play_optuna, "none"),
    "TPE with Hyperband": partial(play_optuna, "hyperband"),
    "TPE with the median pruner": partial(play_optuna, "median"),
}
SEARCHES = {
    "pso-race": partial(own, "pso-race"),
    "pso-race with random candidates": ablated,
    **OPTUNA,
    "random": partial(own, "random"),
    "pso": partial(own, "pso"),
}


def fill(winners, labels, cases, seeds):
    for seed in range(seeds):
        for label, (name, budget) in product(labels, cases):
            rows = winners.setdefault(f"{label}; {name}; {budget}", [])
            if len(rows) == seed:
                rows.append(SEARCHES[label](load(name), budget, FIRST_SEED + seed))
        lines = [f"{json.dumps(key)}: {json.dumps(rows)}" for key, rows in sorted(winners.items())]
        WINNERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def spread(by_seed, digits=2):
    return f"{by_seed.mean():.{digits}f} ± {by_seed.std(ddof=1) / len(by_seed) ** 0.5:.{digits}f}"


def print_row(*cells):
    print("|", " | ".join(cells), "|")


def print_ranks(winners, labels, names, seeds):
    def ranks_of(label, budget, name):
        return [load(name).rank(row) for row in winners[f"{label}; {name}; {budget}"][:seeds]]

    ranks = {
        label: np.array([[ranks_of(label, budget, name) for name in names] for budget in BUDGETS])
        for label in labels
    }
    print_row("table", *labels)
    for at, name in enumerate(names):
        print_row(name, *(", ".join(f"{own:.1f}" for own in rank[:, at].mean(1)) for rank in ranks.values()))
    print()
    print_row("search", *(f"{budget} rounds" for budget in BUDGETS), "pooled")
    for label, rank in ranks.items():
        print_row(label, *map(spread, rank.mean(1)), spread(rank.mean((0, 1))))
    if {"pso-race", *OPTUNA} <= ranks.keys():
        means = {label: [*rank.mean((1, 2)), rank.mean()] for label, rank in ranks.items()}
        shares = means["pso-race"] / np.min([means[label] for label in OPTUNA], 0)
        print_row("pso-race, as a share of Optuna's best", *(f"{share:.2f}" for share in shares))


def print_gaps(winners, labels, seeds):
    print_row("search on the traffic grid", "mean gap, %", "seeds within 1%")
    for label in labels:
        gaps = np.array([load(GRID[0]).gap(row) for row in winners[f"{label}; {GRID[0]}; {GRID[1]}"][:seeds]])
        print_row(label, spread(gaps), f"{sum(gaps <= 1)} of {len(gaps)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("labels", nargs="*", default=list(SEARCHES))
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--development", action="store_true")
    args = parser.parse_args()
    winners = json.loads(WINNERS.read_text()) if WINNERS.exists() else {}
    if args.again:
        winners = {key: rows for key, rows in winners.items() if not key.startswith("pso-race")}
    names = list(DEVELOPMENT if args.development else HELD_OUT)
    fill(winners, args.labels, [*product(names, BUDGETS), *([] if args.development else [GRID])], args.seeds)
    print_ranks(winners, args.labels, names, args.seeds)
    if not args.development:
        print()
        print_gaps(winners, args.labels, args.seeds)
