"""A client that needs no torch: linear regression on a dict of NumPy arrays."""

import argparse

import numpy as np

import sdflmq_pso as fl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--site", type=int, default=1, help="which site's data to make up")
parser.add_argument("--broker", default="mqtt://127.0.0.1:1883")
args = parser.parse_args()

rng = np.random.default_rng(args.site)
x = rng.normal(size=(250, 3))
y = x @ [2.0, -1.0, 0.5] + 3.0 + rng.normal(scale=0.1, size=250)
(train_x, test_x), (train_y, test_y) = np.split(x, [200]), np.split(y, [200])

model = {"weight": np.zeros(3), "bias": np.zeros(1)}


def errors(model, x, y):
    return x @ model["weight"] + model["bias"] - y


def evaluate(model):
    """A sum and a count, so that the federation's RMSE is that of all sites' data together."""
    return {"rmse": fl.RootMean(np.square(errors(model, test_x, test_y)).sum(), len(test_y))}


with fl.join(args.broker, name=f"site-{args.site}", model=model, evaluate=evaluate) as member:
    for step in member.rounds():
        for _ in range(20):
            error = errors(model, train_x, train_y)
            model["weight"] -= 0.1 * train_x.T @ error / len(error)
            model["bias"] -= 0.1 * error.mean()
        step.submit(examples=len(train_y))

print(f"weight {model['weight'].round(2)}, bias {model['bias'].round(2)}")
