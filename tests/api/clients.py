"""Clients on threads of the test's own process."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import numpy as np

import sdflmq_pso as fl


@contextmanager
def joined(broker, federation, names, train, options):
    """Each client has `options(name)` for `join`, and calls `train(name, step)`. Gives their futures."""

    def serve(name):
        with fl.join(broker, federation=federation, name=name, patience=30, **options(name)) as member:
            for step in member.rounds():
                with step:
                    train(name, step)
        return member

    with ThreadPoolExecutor(len(names)) as pool:
        yield {name: pool.submit(serve, name) for name in names}


# The loss of each model from 0 on. The best is the second, and no later one is better.
LOSSES = [9.0, 5.0, 2.0, 3.0, 2.0, 4.0, 6.0, 7.0, 1.0, 8.0]


def add_lr(name, step):
    step.model["w"] += step.config.get("lr", 1)
    step.submit(1, {"loss": fl.Mean(100, 1)})


def look_up(model):
    return {"loss": fl.Mean(LOSSES[int(model["w"][0]) % len(LOSSES)], 1)}


class Plant:
    """Runs in which each round adds `lr` to the one weight, so that a model says which round it is of."""

    def __init__(self, broker, federation, folder):
        self.broker, self.federation, self.folder = broker, federation, folder
        self._runs = count()

    def run(self, out="run", *, train=add_lr, names="a", score=look_up, model=None, **settings):
        federation = f"{self.federation}-{next(self._runs)}"
        settings |= {"federation": federation, "min_clients": len(names), "out": self.folder / out}

        def options(name):
            return {"model": model() if model else {"w": np.zeros(1)}, "evaluate": score}

        with (
            fl.start_coordinator(self.broker, **settings) as coordinator,
            joined(self.broker, federation, names, train, options),
        ):
            return coordinator.result(60)

    def alone(self, out="run", **settings):
        """For a run that is refused, or has nothing left to do."""
        settings |= {"min_clients": 1, "round_timeout": 1, "start_timeout": 1}
        return fl.coordinate(self.broker, out=self.folder / out, **settings)
