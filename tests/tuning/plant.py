"""Two clients with a model whose every score can be worked out by hand."""

from collections import Counter

import numpy as np

import sdflmq_pso as fl
from sdflmq_pso.api.functions import tune
from tests.api.clients import joined

TARGETS = {"a": 1.0, "b": 3.0}


def learned(lr, rounds):
    """Each round closes `lr / round` of the way to the clients' mean target, which is 2."""
    return 2 - 2 * np.prod([1 - lr / round for round in range(1, rounds + 1)])


class Plant:
    """Two clients. Validation wants a weight of 1.5, and the test data reports the weight itself."""

    def __init__(self, broker, federation, folder):
        self.broker, self.federation, self.folder = broker, federation, folder
        self.tests, self.factory = Counter(), True

    def options(self, name):
        def build(config):
            if config.get("fault") == "build" and name == "b":
                raise MemoryError("a secret row")
            return {"w": np.zeros(config.get("size", 1))}

        def evaluate(model):
            self.tests[name] += 1
            return {"weight": fl.Mean(model["w"][0], 1)}

        def validate(model):
            if len(model["w"]) == 13:
                raise ValueError("unlucky")
            return {"mae": fl.Mean(abs(model["w"][0] - 1.5) if len(model["w"]) != 7 else np.nan, 1)}

        return {"model": build if self.factory else build({}), "evaluate": evaluate, "validate": validate}

    def train(self, name, step):
        fault, weight = step.config.get("fault"), step.model["w"]
        if (fault, name, step.round) == ("raise", "a", 2):
            raise ZeroDivisionError
        weight += (
            np.nan if fault == "nan" else step.config.get("lr", 0.5) / step.round * (TARGETS[name] - weight)
        )
        # Updates are added as they arrive. With this few digits their mean is exact in either order.
        weight[:] = np.round(weight * 2**40) / 2**40
        step.submit(10, {"mae": 0.0})

    def tune(self, out="run", **settings):
        settings = {"rounds": 3, "round_timeout": 30, "start_timeout": 30} | settings
        with joined(self.broker, self.federation, TARGETS, self.train, self.options) as self.members:
            return tune(
                broker=self.broker,
                federation=self.federation,
                min_clients=2,
                out=self.folder / out,
                **settings,
            )


def outcome(run):
    rounds = [(record.round, record.trial, record.parent) for record in run.rounds]
    kept = {key: run.summary[key] for key in ("status", "rounds", "trials", "best", "params", "metrics")}
    return run.trials, rounds, kept, run.weights()["w"].tolist()
