"""The logistic regression that stands for a user's own model: 5,000 weights, and ten steps a round."""

import numpy as np

SHAPE, EXAMPLES, STEPS = (500, 10), 128, 10


def data(client):
    x = np.random.default_rng(client).standard_normal((EXAMPLES, SHAPE[0]), np.float32)
    return x, np.eye(SHAPE[1], dtype=np.float32)[x[:, : SHAPE[1]].argmax(axis=1)]


def first():
    return np.zeros(SHAPE, np.float32)


def trained(w, x, y):
    for _ in range(STEPS):
        w = w - 0.01 / EXAMPLES * (x.T @ (1 / (1 + np.exp(-x @ w)) - y))
    return w


def loss(w, x, y):
    return float(np.mean(np.logaddexp(0, x @ w) - y * (x @ w)))
