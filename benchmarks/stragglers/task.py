"""Ten clients with 6,000 images each, two of them 20 times slower, and a perceptron of 64 neurons."""

import numpy as np

from benchmarks.stragglers import perceptron
from benchmarks.stragglers.perceptron import load

CLIENTS, FAST, SLOWDOWN = 10, 8, 20
STEPS, BATCH, RATE = 60, 32, 0.05
# What a step takes on a fast client.
STEP_SECONDS = 0.01
# Waiting for all trains this many rounds. Every other rule gets a third of the time that they take.
ROUNDS, SHARE_OF_TIME = 20, 1 / 3
SPLITS = ("even", "skewed")
# In the skewed split, the classes from this one on are the slow clients' data, and nobody else's.
FIRST_RARE = 8


def deal(split, seed):
    """A row of indices for each client. The slow ones come last."""
    labels = load("train")[1]
    order = np.random.default_rng(seed).permutation(len(labels))
    if split == "skewed":
        order = order[np.argsort(labels[order] >= FIRST_RARE, kind="stable")]
    return order.reshape(CLIENTS, -1)


def first_model(seed):
    return perceptron.first_model(seed, [64])


def step(model, rows, rng, rate=RATE):
    batch = rows[..., rng.integers(rows.shape[-1], size=BATCH)]
    perceptron.step(model, *(column[batch] for column in load("train")), rate)


def scores(model):
    """On the 10,000 test images, and on those of the rare classes."""
    images, labels = load("test")
    right = perceptron.predict(model, images) == labels
    return {"accuracy": float(right.mean()), "rare": float(right[labels >= FIRST_RARE].mean())}
