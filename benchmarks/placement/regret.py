"""Measure every strategy's regret in simulation. Runs already in regret.jsonl are kept, so it resumes.

    python benchmarks/placement/regret.py

The strategies were tuned on seeds from 1000 up. These runs use seeds from 0.
"""

import json
from pathlib import Path

import numpy as np
from rivals import RIVALS

from sdflmq_pso.placement import create_strategy
from sdflmq_pso.placement.simulator import create_scenario, simulate

RESULTS = Path(__file__).with_name("regret.jsonl")
ROUNDS = {10: 50, 40: 50, 81: 500, 406: 1000, 853: 1000}
VARIANTS = {
    "": {},
    "free shape": {"free": True},
    "lognormal speeds": {"speeds": "lognormal"},
    "free shape, lognormal speeds": {"free": True, "speeds": "lognormal"},
    "slowdown": {"slowdown": True},
    "churn": {"churn": 0.1},
    "training": {"training": 1.0},
    "training, slowdown": {"training": 1.0, "slowdown": True},
    "7x4,3x40, training": {"links": "7x4,3x40", "training": 1.0},
    "34x10,5x20,1x100, two roots": {"links": "34x10,5x20,1x100", "roots": 2},
}
KEY = ("world", "variant", "strategy", "clients", "seed")
BLIND = ("random", "round-robin", "flag-swap")
SORTS = ("pso", "sorted", "proportional")

# World, variant, strategies, and the number of seeds for each fleet.
PLAN = [
    ("path", "", ["pso"], {10: 40, 81: 8, 406: 3, 853: 3}),
    ("links", "", ["pso"], {10: 24, 40: 6}),
    ("links", "training", ["pso"], {10: 24, 40: 6}),
    ("links", "34x10,5x20,1x100, two roots", SORTS, {40: 8}),
    ("links", "training, slowdown", ["pso"], {10: 24}),
    ("path", "slowdown", ["pso"], {10: 24, 81: 2}),
    ("stream", "slowdown", ["pso"], {10: 12}),
    ("stream", "", ["pso", "sorted", "flag-swap", "random"], {10: 12}),
    ("stream", "free shape", ["pso", "sorted"], {10: 12}),
    ("links", "", ["sorted", "random"], {10: 24}),
    ("links", "training", ["sorted", "random"], {10: 24}),
    ("links", "7x4,3x40, training", ["pso"], {10: 12}),
    ("edge", "", ["pso", "sorted", "flag-swap", "random"], {10: 16}),
    ("edge", "free shape", ["pso", "sorted"], {10: 16}),
    ("edge", "free shape, lognormal speeds", SORTS, {40: 8}),
    ("levels", "", ["pso-total"], {10: 40, 81: 4}),
    ("levels", "", ["pso"], {10: 16}),
    ("path", "", ["sorted"], {10: 40, 81: 8}),
    ("path", "churn", ["pso"], {10: 16}),
    ("path", "lognormal speeds", ["pso"], {10: 24}),
    ("path", "", ["pso-total"], {10: 16, 81: 2}),
    ("levels", "", ["pso-total"], {406: 2, 853: 2}),
    ("levels", "", ["random", "flag-swap"], {10: 40, 81: 8, 406: 2, 853: 2}),
    ("path", "", [*BLIND, "genetic"], {10: 40, 81: 8, 406: 2, 853: 2}),
    ("path", "", ["tpe"], {10: 40, 81: 1}),
]


def results():
    return [json.loads(line) for line in RESULTS.read_text().splitlines()] if RESULTS.exists() else []


def measure(world, variant, strategy, clients, seed):
    settings = {"clients": clients, "rounds": ROUNDS[clients]} | VARIANTS[variant]
    free, roots = settings.pop("free", False), settings.pop("roots", 1)
    scenario = create_scenario(world, None, None, **settings)
    kind, shape = RIVALS.get(strategy, strategy), scenario.shape_for(free, roots)
    chooser = create_strategy(kind, shape, scenario.rounds, seed, roots=roots)
    delay, yardstick, work = np.array(
        [(r.delay, r.yardstick, r.work) for r in simulate(chooser, scenario, seed)]
    ).T
    found = {
        "regret": round(delay.sum() / yardstick.sum(), 4),
        "mean_ms": round(1000 * work.mean(), 1),
        "max_ms": round(1000 * work.max()),
    }
    if world == "links":
        found["from_round_10"] = round(delay[9:].sum() / yardstick[9:].sum(), 4)
    if scenario.slowdown:
        found["after_slowdown"] = (delay / yardstick)[scenario.rounds // 2 :][:12].round(2).tolist()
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
