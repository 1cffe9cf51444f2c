"""Small trained models of a pump, and its readings."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd

import sdflmq_pso as fl
from sdflmq_pso.tasks.saved import load_model
from tests.gateway.rig import at

START = datetime(2024, 3, 1, tzinfo=UTC)


def pump(count, seed=0):
    """Readings as Tasmota sends them."""
    rng, power = np.random.default_rng(seed), 50.0
    for minute in range(count):
        valve = rng.random() < 0.5
        yield {
            "Time": at(minute, START),
            "ENERGY": {"Power": round(power, 2)},
            "Valve": "ON" if valve else "OFF",
        }
        power += 0.3 * (40 + 20 * valve - power) + rng.normal(0, 0.1)


def as_table(readings):
    table = pd.json_normalize(list(readings))
    return table.assign(Valve=(table["Valve"] == "ON").astype(float))


def trained(folder, **params):
    """The run's folder, and its model."""
    (folder / "data").mkdir()
    for seed in range(2):
        as_table(pump(300, seed)).to_csv(folder / "data" / f"{seed}.csv", index=False)
    params = {"time": "Time", "epochs": 1} | params
    fl.run("csv", data=folder / "data", params=params, rounds=1, out=folder / "run")
    return folder / "run", load_model(folder / "run", "predict")
