"""SCAFFOLD beside FedAvg, on handwritten digits that are skewed over 20 clients.

    python examples/scaffold.py [SEED ...]

This is algorithm 1 of Karimireddy et al. 2020, with option II. The server's control variate travels as a
tensor of the model. The digits are Alpaydin and Kaynak's, as scikit-learn ships them.
"""

import sys
from functools import partial

import numpy as np
from sklearn.datasets import load_digits

import sdflmq_pso as fl

CLIENTS, FRACTION, ROUNDS, STEPS, BATCH, LR = 20, 0.25, 40, 50, 16, 3.0


class Scaffold(fl.Optimiser):
    """The weights take the mean. The control moves by the share of the clients that it has heard from."""

    def before_step(self, round):
        self.share = len(round.contributors) / len(round.clients)

    def step(self, weights, mean):
        return {"control": weights["control"] + self.share * (mean["control"] - weights["control"])}  # eq. 5


def digits(seed):
    """Training and test data. The last feature is 1, for the bias."""
    x, y = load_digits(return_X_y=True)
    x = np.c_[x / 16, np.ones(len(x))]
    test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [450])
    return (x[train], y[train]), (x[test], y[test])


def probabilities(w, x):
    scores = x @ w
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def descend(w, x, y, lr, seed, correction=0):
    for batch in np.random.default_rng(seed).integers(len(y), size=(STEPS, BATCH)):
        gradient = x[batch].T @ (probabilities(w, x[batch]) - np.eye(10)[y[batch]]) / BATCH
        w -= lr * (gradient + correction)  # eq. 3


def fedavg_client(site, shards):
    x, y = shards[site.index]
    with site.join(model={"w": np.zeros((65, 10))}) as member:
        for step in member.rounds():
            descend(step.model["w"], x, y, step.config["lr"], step.seed)
            step.submit(len(y))


def scaffold_client(site, shards):
    x, y = shards[site.index]
    own_control = np.zeros((65, 10))
    with site.join(model={"w": np.zeros((65, 10)), "control": np.zeros((65, 10))}) as member:
        for step in member.rounds():
            w, control, lr = step.model["w"], step.model["control"], step.config["lr"]
            before = w.copy()
            descend(w, x, y, lr, step.seed, control - own_control)
            change = (before - w) / (STEPS * lr) - control  # eq. 4
            own_control += change
            control += change
            step.submit(1)  # The algorithm weighs all clients alike.


def score(weights, x, y):
    p = probabilities(weights["w"], x)
    return {"accuracy": (p.argmax(axis=1) == y).mean(), "loss": -np.log(p[np.arange(len(y)), y]).mean()}


def federate(name, seed):
    (x, y), test = digits(seed)
    shards = [(x[own], y[own]) for own in fl.partition(y, parts=CLIENTS, dirichlet=0.1, seed=seed)]
    return fl.run(
        client=partial(scaffold_client if name == "scaffold" else fedavg_client, shards=shards),
        optimiser=Scaffold() if name == "scaffold" else "fedavg",
        configure=lambda number: {"lr": LR},
        evaluate=lambda weights: score(weights, *test),
        clients=CLIENTS,
        fraction=FRACTION,
        rounds=ROUNDS,
        seed=seed,
    )


if __name__ == "__main__":
    for seed in map(int, sys.argv[1:] or ["0"]):
        for name in ("fedavg", "scaffold"):
            last = [record.metrics for record in federate(name, seed).rounds[-10:]]
            accuracy, loss = (np.mean([own[key] for own in last]) for key in ("accuracy", "loss"))
            print(f"seed {seed} {name:8} accuracy {accuracy:.3f} loss {loss:.3f} over the last ten rounds")
