"""What a strategy is given: a `Context` before a round, and an `Outcome` after it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from sdflmq_pso.placement.tree import Shape, Tree


@dataclass(frozen=True)
class Context:
    """What a strategy knows when it proposes a tree."""

    names: tuple[str, ...]
    """Every client of the round, or of one site, sorted."""
    eligible: tuple[str, ...]
    """Those that may aggregate, sorted. Never empty."""
    shape: Shape | None
    """The user's shape, or None where the strategy chooses."""
    round: int
    """How many rounds have been told."""
    rounds: int
    """How many are planned. A run may go past it."""
    rng: np.random.Generator
    """Seeded from the run's seed and the round, so there is no generator to save."""
    roots: int = 1
    """The most clients that may send straight to the coordinator. At most the number of `names`."""
    downloads: Mapping[str, float] = field(default_factory=dict)
    """Seconds that the latest global model took to reach each client. Any or all may be missing."""

    @property
    def levels(self) -> tuple[int, ...]:
        """The slots on each level of `shape`, or of one that suits the fleet, cut to the clients at hand."""
        shape = self.shape or Shape.suited_to(math.ceil(len(self.names) / self.roots))
        return shape.levels(len(self.names), len(self.eligible), self.roots)

    def fill(self, ranked: Iterable[str]) -> Tree:
        """The tree whose slots go to the first of `ranked`, from the roots down. The rest train anywhere."""
        if self.roots == len(self.names):
            return Tree.star(self.names)
        levels = self.levels
        holders = list(ranked)[: sum(levels)]
        taken = set(holders)
        rest = [name for name in self.names if name not in taken]
        return Tree.layered(holders + [rest[i] for i in self.rng.permutation(len(rest))], levels)


@dataclass(frozen=True)
class Outcome:
    """What the coordinator saw of one round, on its own clock."""

    tree: Tree
    """The tree that ran. After a failure it is not the one proposed."""
    delay: float
    """Seconds until the last root's update had come. Infinite if it never did."""
    notices: Mapping[str, float]
    """Seconds until each client had trained and had its children's updates. Any or all may be missing."""
    failed: frozenset[str]
    """The clients that broke the round."""
    size: float
    """The model's number of parameters."""
    job: int
    """Changes whenever the clients' workload does."""
    rng: np.random.Generator
    arrivals: Mapping[str, float] = field(default_factory=dict)
    """Seconds until each client's parent, or the coordinator, had its whole update. May be missing too."""
    downloads: Mapping[str, float] = field(default_factory=dict)
    """Seconds that the latest global model took to reach each client. They are no part of `delay`."""
    late: frozenset[str] = frozenset()
    """The clients that timed out. They may be missing from `tree`."""

    @property
    def clean(self) -> bool:
        """Whether the times say how fast this tree is."""
        return not self.failed and not self.late and 0 < self.delay < math.inf
