"""Compares caps on a step's scale, and weights for a late update, in one process on a virtual clock.

python -m benchmarks.stragglers.rules [RULE ...]

Messages cost nothing here. The seeds are not those of the runs with real clients.
"""

import argparse
from functools import partial

import numpy as np

from benchmarks.stragglers import figures, task
from benchmarks.stragglers.task import CLIENTS, FAST, ROUNDS, SHARE_OF_TIME, SLOWDOWN, STEPS
from sdflmq_pso.aggregation.straggler_rules import MAX_MEAN_SCALE


class Federation:
    """Time counts in the rounds of a fast client."""

    def __init__(self, split, seed, rate, momentum):
        self.model, self.rows, self.curve = task.first_model(seed), task.deal(split, seed), []
        self._rng, self._rate = np.random.default_rng(seed), rate
        self._momentum, self._velocity = momentum, dict.fromkeys(self.model, 0)

    def train(self, clients, steps=STEPS):
        """Each of the clients' differences from the global model."""
        rows = self.rows[clients]
        local = {key: np.repeat(tensor[None], len(rows), 0) for key, tensor in self.model.items()}
        for _ in range(steps):
            task.step(local, rows, self._rng, self._rate)
        return [{key: local[key][i] - self.model[key] for key in local} for i in range(len(rows))]

    def commit(self, time, differences, shares):
        for key, tensor in self.model.items():
            mean = sum(share * one[key] for share, one in zip(shares, differences, strict=True))
            self._velocity[key] = self._momentum * self._velocity[key] + mean
            tensor += self._velocity[key]
        self.curve.append((time, *task.scores(self.model).values()))


def waiting(federation):
    for number in range(1, ROUNDS + 1):
        federation.commit(number * SLOWDOWN, federation.train(slice(None)), [1 / CLIENTS] * CLIENTS)


def budget(federation, cap, mean_cap=MAX_MEAN_SCALE):
    steps = np.array([STEPS] * FAST + [STEPS // SLOWDOWN] * (CLIENTS - FAST))
    scales = np.minimum(steps.mean() / steps, cap)
    scales /= max(1, scales.mean() / mean_cap)
    for number in range(1, int(ROUNDS * SLOWDOWN * SHARE_OF_TIME) + 1):
        differences = federation.train(slice(FAST)) + federation.train(slice(FAST, None), steps[-1])
        federation.commit(number, differences, scales / CLIENTS)


def stand_in(federation, weight):
    """`weight(behind, uses)` is a late update's, where one that is on time has 1."""
    under_way, arrived = [], []
    for number in range(int(ROUNDS * SLOWDOWN * SHARE_OF_TIME)):
        uses = number % SLOWDOWN
        if not uses:
            arrived, under_way = under_way, federation.train(slice(FAST, None))
        weights = np.array([1] * FAST + [weight(SLOWDOWN + uses, uses)] * len(arrived))
        federation.commit(number + 1, federation.train(slice(FAST)) + arrived, weights / weights.sum())


WEIGHTS = {
    "full": lambda behind, uses: 1,
    "half": lambda behind, uses: 0.5,
    "by-root-of-uses": lambda behind, uses: (1 + uses) ** -0.5,
    "by-root-of-behind": lambda behind, uses: (1 + behind) ** -0.5,
    "once": lambda behind, uses: uses == 0,
}
RULES = {"wait": waiting}
RULES |= {f"cap-{cap}": partial(budget, cap=cap) for cap in (1, 3, 5, 10)}
RULES["fednova"] = partial(budget, cap=np.inf, mean_cap=np.inf)
RULES |= {name: partial(stand_in, weight=weight) for name, weight in WEIGHTS.items()}


def play(rule, split, seed, rate=task.RATE, momentum=0):
    federation = Federation(split, seed, rate, momentum)
    with np.errstate(all="ignore"):
        RULES[rule](federation)
    return federation.curve


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rules", nargs="*", metavar="RULE", default=list(RULES), help=", ".join(RULES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--rate", type=float, default=task.RATE)
    parser.add_argument("--momentum", type=float, default=0, help="the server's; fedavgm has 0.9")
    given = parser.parse_args()
    if unknown := set(given.rules) - RULES.keys():
        parser.error(f"there is no rule {min(unknown)!r}")
    waits = {
        split: [play("wait", split, seed, given.rate, given.momentum) for seed in given.seeds]
        for split in task.SPLITS
    }
    rows = [["rule", "even: sooner", "accuracy", "skewed: sooner", "accuracy", "on classes 8 and 9"]]
    for rule in given.rules:
        even, skewed = (
            figures.cells(
                [play(rule, split, seed, given.rate, given.momentum) for seed in given.seeds], waits[split]
            )
            for split in task.SPLITS
        )
        rows.append([rule, *even[:2], *skewed])
    print(figures.markdown(rows))


if __name__ == "__main__":
    main()
