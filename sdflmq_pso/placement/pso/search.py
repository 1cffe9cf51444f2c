"""The swarm's search, as every cost model uses it."""

import math
from collections.abc import Callable

import numpy as np

from sdflmq_pso.placement.strategy import Context
from sdflmq_pso.placement.tree import Tree
from sdflmq_pso.swarm.swarm import Floats, Swarm

_WORTH_A_SEARCH = 0.2  # seconds; a whole search takes about a tenth of this, while every client waits


def search_size(clients: int, delay: float, most: int) -> tuple[int, int]:
    """Evaluations and particles that make like work for any fleet, and less for brief rounds.

    Each search starts from the last one's best, so small ones add up.
    """
    evaluations = max(round(min(delay / _WORTH_A_SEARCH, 1) * min(9000 // clients, most)), 15)
    return evaluations, max(5, round(math.sqrt(1.5 * evaluations)))


def around(genes: Floats, low: Floats, high: Floats, particles: int, rng: np.random.Generator) -> Floats:
    """`genes`, and particles that differ from it in a few places: most changes to a good tree harm it."""
    redrawn = rng.random((particles, low.size)) < rng.uniform(0.05, 0.5, (particles, 1))
    start: Floats = genes + redrawn * rng.normal(0, 0.25, redrawn.shape) * (high - low)
    start[0] = genes
    return start


def fly(
    cost: Callable[[Floats], float],
    low: Floats,
    high: Floats,
    start: Floats,
    evaluations: int,
    rng: np.random.Generator,
) -> Floats:
    """The best position of a swarm that begins at the rows of `start`."""
    swarm = Swarm(low, high, len(start), inertia=0.6, start=start, seed=int(rng.integers(2**32)))
    for _ in range(evaluations):
        swarm.tell(cost(swarm.ask()))
    return swarm.best_position


def still_valid(tree: Tree | None, context: Context) -> Tree | None:
    """`tree`, if it may run again."""
    if tree is None or tree.parent.keys() != set(context.names) or len(tree.roots) > context.roots:
        return None
    holders = tree.aggregators
    fits = context.shape is None or len(holders) == sum(context.levels)
    return tree if fits and set(holders).issubset(context.eligible) else None
