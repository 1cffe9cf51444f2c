"""Machines and their histories, and generated ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sdflmq_pso.tasks.learners.examples import Array, generator

TIME, MACHINE = "datetime", "machineID"
# Each sensor's mean and spread in the public set.
SENSORS = {"volt": (170, 15), "rotate": (450, 50), "pressure": (100, 10), "vibration": (40, 5)}


class Events(NamedTuple):
    """In order of hour, and within an hour of name."""

    hours: Array
    names: Array


@dataclass(frozen=True)
class Machine:
    """Times are whole hours since 1970. `span` is the first and last hour that the plant's tables cover.

    The names of the model and of errors are aliases, so that they do not leave the client.
    """

    id: str
    model: str
    age: float
    span: tuple[int, int]
    hours: Array
    sensors: Array
    errors: Events
    replacements: Events
    failures: Events
    spelt: Mapping[str, Any] = field(default_factory=dict)  # the habits and the markers of the telemetry


def generate(name: str) -> Machine:
    """Sixty days in which each component's sensor drifts for two days, and logs an error, before it fails."""
    rng = generator(name)
    start = int(np.datetime64("2024-01-01T00").astype(np.int64))
    length = 60 * 24
    usual, spread = np.array([*SENSORS.values()]).T
    noise = rng.standard_normal((length, len(SENSORS)))
    failed = np.arange(60, length - 24, 120) + rng.integers(24)
    parts = np.resize(rng.permutation(len(SENSORS)), len(failed))
    for hour, part in zip(failed, parts, strict=True):
        noise[hour - 48 : hour, part] += 1.5
    failures = Events(start + failed, np.array([f"comp{part + 1}" for part in parts], object))
    # Errors without a failure keep the flags alone from giving the answer.
    logged = np.concatenate([failed - 24, rng.integers(length, size=10)])
    codes = np.array([f"error{code + 1}" for code in [*parts, *rng.integers(5, size=10)]], object)
    errors = Events(start + np.sort(logged), codes[np.argsort(logged)])
    facts = f"model{rng.integers(1, 5)}", float(rng.integers(21)), (start, start + length - 1)
    return Machine(
        name, *facts, start + np.arange(length), usual + spread * noise, errors, failures, failures
    )
