"""Small tables whose answers are known."""

import numpy as np
import pandas as pd

from sdflmq_pso.tasks import ClientData
from sdflmq_pso.tasks.series import Series


def fruit(count, seed=0):
    rng = np.random.default_rng(seed)
    kind = rng.integers(3, size=count)
    grams = (np.array([50, 400, 1200])[kind] * rng.uniform(0.9, 1.1, count)).round(2)
    return pd.DataFrame(
        {
            "buyer": [f"buyer {number}" for number in range(count)],
            "grams": grams,
            "shelf": rng.choice(["top", "low"], count),
            "tax": 0.1,
            "price": (1000 + 2 * grams).round(2),
            "fruit": np.array(["plum", "apple", "melon"])[kind],
        }
    )


def meter(count, start="2024-01-01"):
    times = pd.date_range(start, periods=count, freq="h")
    return pd.DataFrame({"time": times, "load": (500 + 100 * np.sin(times.hour * np.pi / 4)).round(2)})


def save(path, rows, **how):
    rows.to_csv(path, index=False, **how)
    return path


def unlike_sites(count):
    rng = np.random.default_rng(0)
    heat = rng.normal(size=count).round(2)
    load = np.tile([900, 0.5], count // 2) * (1 + 0.2 * heat + rng.normal(0, 0.02, count))
    return pd.DataFrame({"site": ["Mill", "flat"] * (count // 2), "heat": heat, "load": load.round(4)})


def readings(rows):
    """A table with the columns `topic` and `time` as a gateway hears it."""
    return [
        (row.pop("topic"), row.pop("time").timestamp(), {at: own for at, own in row.items() if pd.notna(own)})
        for row in rows.to_dict("records")
    ]


class Heard:
    def __init__(self, rows):
        self.readings = readings(rows)

    def series(self, params=None):
        names = dict.fromkeys(name for name, *_ in self.readings)
        return [Series.of(name, [own[1:] for own in self.readings if own[0] == name]) for name in names]


def gateway(rows, name="gateway"):
    return ClientData(name, source=Heard(rows))
