"""Measure every strategy's regret in simulation. Runs already in regret.jsonl are kept, so it resumes.

    python benchmarks/placement/regret.py

The strategies were tuned on seeds from 1000 up. These runs use seeds from 0.
"""

import json
from pathlib import Path

import numpy as np
from rivals import RIVALS

from sdflmq_pso.placement import create_strategy
from sdflmq_pso.placement.simulator import WORLDS, Scenario, simulate

RESULTS = Path(__file__).with_name("regret.jsonl")
ROUNDS = {10: 50, 81: 500, 406: 1000, 853: 1000}
VARIANTS = {
    "": {},
    "free shape": {},
    "lognormal speeds": {"speeds": "lognormal"},
    "slowdown": {"slowdown": True},
    "churn": {"churn": 0.1},
}
KEY = ("world", "variant", "strategy", "clients", "seed")
SMALL, LARGE = {10: 40, 81: 8}, {406: 8, 853: 8}
SOME, FEW = {10: 16, 81: 4}, {406: 2, 853: 2}
BLIND = ("random", "round-robin", "flag-swap")

# World, variant, strategies, and the number of seeds for each fleet.
PLAN = [
    ("path", "", ["pso"], SMALL),
    ("levels", "", ["pso-total"], SMALL),
    ("path", "", BLIND, SMALL),
    ("edge", "", ["pso", "sorted"], SOME),
    ("edge", "free shape", ["pso", "sorted"], SOME),
    ("path", "", ["pso"], LARGE),
    ("levels", "", ["pso-total"], LARGE),
    ("path", "lognormal speeds", ["pso"], SMALL),
    ("path", "slowdown", ["pso"], SMALL),
    ("path", "", ["sorted", "genetic"], SMALL),
    ("path", "", ["tpe"], {10: 40}),
    ("levels", "", ["random", "flag-swap", "sorted-total"], SMALL),
    ("path", "", [*BLIND, "sorted", "genetic"], FEW),
    ("path", "", ["tpe"], {81: 1}),
    ("levels", "", ["random", "flag-swap", "sorted-total"], FEW),
    ("levels", "slowdown", ["pso-total", "flag-swap"], SOME),
    ("edge", "", ["random", "flag-swap"], SOME),
    ("edge", "", ["pso", "sorted"], FEW),
    ("edge", "free shape", ["pso", "sorted"], FEW),
    ("path", "", ["pso-total"], SOME),
    ("path", "churn", ["pso"], SOME),
    ("stream", "", ["pso", "random", "flag-swap"], {10: 16, 81: 2}),
    ("stream", "free shape", ["pso"], {10: 16, 81: 2}),
    ("stream", "", ["sorted"], {10: 16}),
    ("stream", "free shape", ["sorted"], {10: 16}),
]


def results():
    return [json.loads(line) for line in RESULTS.read_text().splitlines()] if RESULTS.exists() else []


def measure(world, variant, strategy, clients, seed):
    scenario = Scenario(WORLDS[world], clients, ROUNDS[clients], **VARIANTS[variant])
    shape = None if variant == "free shape" else scenario.yardstick_shape
    chooser = create_strategy(RIVALS.get(strategy, strategy), shape, scenario.rounds, seed)
    delay, yardstick, work = np.array(
        [(r.delay, r.yardstick, r.work) for r in simulate(chooser, scenario, seed)]
    ).T
    found = {
        "regret": round(delay.sum() / yardstick.sum(), 4),
        "mean_ms": round(1000 * work.mean(), 1),
        "max_ms": round(1000 * work.max()),
    }
    if world == "path" and not variant:
        found["curve"] = (delay / yardstick).reshape(25, -1).mean(axis=1).round(2).tolist()
    return found


def main():
    done = {tuple(row[label] for label in KEY) for row in results()}
    for world, variant, strategies, fleets in PLAN:
        for clients, seeds in fleets.items():
            for key in [
                (world, variant, name, clients, seed) for name in strategies for seed in range(seeds)
            ]:
                if key not in done:
                    row = dict(zip(KEY, key, strict=True)) | measure(*key)
                    with RESULTS.open("a") as file:
                        print(json.dumps(row, separators=(",", ":")), file=file)


if __name__ == "__main__":
    main()
