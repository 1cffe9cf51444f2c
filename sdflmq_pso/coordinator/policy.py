"""The round policy: who is asked to train, how many a round needs, and when it closes."""

import math
import random
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

# Without a stated grace, the rest get as long again as the quorum took, and at least these seconds.
LEAST_GRACE = 0.2
# How many round timeouts a late client may train for.
TRAIN_TIMEOUTS = 10


@dataclass(frozen=True)
class RoundPolicy:
    """Asks every client, and needs `quorum` of them, or else a majority.

    With `grace` or `staleness` a round closes without its late clients. `budget` is the seconds for training.
    """

    quorum: int | None = None
    _: KW_ONLY
    grace: float | None = None
    staleness: int | None = None
    budget: float | None = None
    train_timeout: float | None = None
    # No round has fewer clients, whatever the quorum.
    fewest: int = 1

    @property
    def hurries(self) -> bool:
        return self.grace is not None or bool(self.staleness)

    @property
    def watches_work(self) -> bool:
        """Whether it has to know who is done before a tree is made."""
        return self.hurries or bool(self.budget or self.train_timeout)

    def wait(self, took: float) -> float:
        """The seconds from the quorum, which `took` so long, until the round closes without the rest."""
        if self.grace is not None:
            return self.grace
        return max(LEAST_GRACE, took) if self.staleness else math.inf

    def work_limit(self, round_timeout: float) -> float:
        """The seconds for which a client that is heard from may work."""
        usual = round_timeout * (TRAIN_TIMEOUTS if self.hurries else 1) + (self.budget or 0)
        return self.train_timeout or usual

    def rank(self, round: int, names: Sequence[str]) -> list[str]:
        """`names` in the order in which they are asked. Those past `count` stand in for any that drop out."""
        return list(names)

    def count(self, clients: int) -> int:
        """How many of `clients` are asked."""
        return clients

    def needed(self, asked: int) -> int:
        return max(self.fewest, self.quorum or asked // 2 + 1)


@dataclass(frozen=True)
class RandomFraction(RoundPolicy):
    """The draw follows from seed and round alone, so a resumed run repeats it."""

    fraction: float = 1.0
    seed: int = 0

    def rank(self, round: int, names: Sequence[str]) -> list[str]:
        return random.Random(f"{self.seed}/{round}").sample(list(names), len(names))

    def count(self, clients: int) -> int:
        return min(clients, max(math.ceil(self.fraction * clients - 1e-9), self.quorum or 1, self.fewest))
