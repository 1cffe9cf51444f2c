"""The ten clients of one run, a thread each: ADDRESS SPLIT SEED. Each sleeps out the time of its steps."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

import sdflmq_pso as fl
from benchmarks.stragglers import task
from benchmarks.stragglers.task import CLIENTS, FAST, SLOWDOWN, STEP_SECONDS, STEPS


def train(step, rows, pace):
    """Returns the steps taken. As in the built-in tasks, the deadline is read after each."""
    rng, began = np.random.default_rng(step.seed), time.monotonic()
    for taken in range(1, STEPS + 1):
        task.step(step.model, rows, rng)
        if step.deadline and began + taken * pace >= step.deadline:
            break
    time.sleep(max(0, began + taken * pace - time.monotonic()))
    return taken


def client(address, index, rows, seed):
    name, pace = (
        (f"fast-{index}", STEP_SECONDS) if index < FAST else (f"slow-{index}", STEP_SECONDS * SLOWDOWN)
    )
    with fl.join(address, name=name, model=task.first_model(seed)) as member:
        for step in member.rounds():
            step.submit(len(rows), steps=train(step, rows, pace))


if __name__ == "__main__":
    address, split, seed = sys.argv[1], sys.argv[2], int(sys.argv[3])
    with ThreadPoolExecutor(CLIENTS) as pool, suppress(fl.RunError):
        list(pool.map(lambda part: client(address, *part, seed), enumerate(task.deal(split, seed))))
