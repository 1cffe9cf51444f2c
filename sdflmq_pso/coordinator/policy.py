"""The round policy: who is asked to train, and how many a round needs."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class RoundPolicy:
    """Asks every client, and needs `quorum` of them, or else a majority."""

    quorum: int | None = None

    def rank(self, round: int, names: Sequence[str]) -> list[str]:
        """`names` in the order in which they are asked. Those past `count` stand in for any that drop out."""
        return list(names)

    def count(self, clients: int) -> int:
        """How many of `clients` are asked."""
        return clients

    def needed(self, asked: int) -> int:
        return self.quorum or asked // 2 + 1


@dataclass(frozen=True)
class RandomFraction(RoundPolicy):
    """The draw follows from seed and round alone, so a resumed run repeats it."""

    fraction: float = 1.0
    seed: int = 0

    def rank(self, round: int, names: Sequence[str]) -> list[str]:
        return random.Random(f"{self.seed}/{round}").sample(list(names), len(names))

    def count(self, clients: int) -> int:
        return min(clients, max(math.ceil(self.fraction * clients - 1e-9), self.quorum or 1))
