"""The swarm's moves against random candidates, in a space too large for a table: each config is trained.

python -m benchmarks.tuning.wide_space DATA_FOLDER
"""

import sys
import zlib
from pathlib import Path

import numpy as np

from benchmarks.tuning.compare import RandomMoves, print_row, spread
from benchmarks.tuning.fedavg import ROUNDS, bundled, curve, pump
from sdflmq_pso.tuning.race import Race
from sdflmq_pso.tuning.search import Limits, key_of
from sdflmq_pso.tuning.space import parse_space

SPACE = {
    "lr": "1e-4:1:log",
    "neurons": "4:64:log",
    "layers": "1:3",
    "steps": "1:6",
    "batch": "2:32:log",
    "lr_decay": "0.0:1.0",
    "weight_decay": "1e-5:0.1:log",
    "server_lr": "0.2:2.0",
    "server_momentum": "0.0:0.95",
    "solver": "sgd,momentum,adam",
    "activation": "relu,tanh,sigmoid",
}
# The number of starts was chosen with lower seeds.
BUDGET, SEEDS, FIRST_SEED = 300, 20, 2000


def winners_loss(kind, data, seed):
    search, curves = kind(parse_space(SPACE), Limits(ROUNDS, BUDGET), seed), {}
    while trial := search.ask():
        if trial.number not in curves:
            curves[trial.number] = curve(data, "loss", zlib.crc32(key_of(trial.config)), **trial.config)
        search.tell(trial, curves[trial.number][: trial.rounds])
    return min(told.cost for told in search.finished)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    problems = {"digits": bundled("digits", root, 4, 300, 400), "pump": pump(root, 4, 500, 600)}
    print_row("data", "candidates", "mean", "median", "worst", "seeds won")
    for name, data in problems.items():
        seeds = range(FIRST_SEED, FIRST_SEED + SEEDS)
        own, other = np.array([[winners_loss(kind, data, s) for s in seeds] for kind in (Race, RandomMoves)])
        for label, losses, rival in (("the swarm's moves", own, other), ("random", other, own)):
            middle, worst = f"{np.median(losses):.3f}", f"{losses.max():.3f}"
            print_row(name, label, spread(losses, 3), middle, worst, f"{sum(losses < rival)} of {SEEDS}")
