"""One round of local steps, the same with or without torch."""

import time
from collections.abc import Callable

import numpy as np

from sdflmq_pso.tasks.base import Trained
from sdflmq_pso.tasks.learners.examples import Array, Examples, batches
from sdflmq_pso.tasks.params import Params


def take_steps(
    step: Callable[[Array, Array], float],
    examples: Examples,
    params: Params,
    rng: np.random.Generator,
    deadline: float,
) -> Trained:
    """Call `step`, which gives a batch's loss, until the batches run out or the deadline has passed.

    The clock is read after a step, so that even the slowest device has something to send.
    """
    total, seen, steps = 0.0, 0, 0
    for inputs, targets in batches(examples, params, rng):
        total += step(inputs, targets) * len(targets)
        seen += len(targets)
        steps += 1
        if time.monotonic() >= deadline:
            break
    return Trained(len(examples), {"loss": total / seen} if seen else {}, steps)
