"""The round policy: who is asked to train, how many a round needs, and when it closes."""

import math
import random
from collections.abc import Collection, Sequence

from sdflmq_pso.aggregation.masking.graph import FEWEST_CLIENTS
from sdflmq_pso.coordinator.phases.groups import FixedGroups, Groups
from sdflmq_pso.settings.run import RunSettings

# Without a stated grace, the rest get as long again as the others took, and at least these seconds.
LEAST_GRACE = 0.2
# How many round timeouts a late client may train for.
TRAIN_TIMEOUTS = 10


class RoundPolicy:
    """`groups` are those that a checkpoint holds."""

    def __init__(self, settings: RunSettings, groups: Sequence[Sequence[str]] = ()) -> None:
        self._settings, self._fewest = settings, FEWEST_CLIENTS if settings.masked else 1
        self.groups = (
            FixedGroups(settings.seed, groups) if settings.masked and settings.fraction < 1 else Groups()
        )
        # Whether a round closes without its late clients.
        self.hurries = settings.grace is not None or bool(settings.staleness)
        # Whether the clients have to do their work before a tree is made.
        self.works_first = self.hurries or bool(
            settings.round_budget or settings.train_timeout or settings.masked
        )
        # The seconds for which a client that is heard from may work.
        usual = settings.round_timeout * (TRAIN_TIMEOUTS if self.hurries else 1) + (
            settings.round_budget or 0
        )
        self.work_limit = settings.train_timeout or usual

    def needed(self, clients: int) -> int:
        """The quorum among so many."""
        return max(self._fewest, self._settings.quorum or clients // 2 + 1)

    def enough(self, asked: int) -> int:
        """How many of those who were asked must have answered before the rest are hurried."""
        return min(asked, self.needed(asked))

    def wait(self, took: float) -> float:
        """The seconds for the rest, after enough have answered in `took` seconds."""
        if self._settings.grace is not None:
            return self._settings.grace
        return max(LEAST_GRACE, took) if self._settings.staleness else math.inf

    def count(self, clients: int) -> int:
        """How many of so many clients are asked to train."""
        share = math.ceil(self._settings.fraction * clients - 1e-9)
        return min(clients, max(share, self._settings.quorum or 1, self._fewest))

    def rank(self, round: int, names: Sequence[str]) -> list[str]:
        """The order in which they are asked. It follows from seed and round, so a resumed run repeats it."""
        if self._settings.fraction == 1:
            return list(names)
        return random.Random(f"{self._settings.seed}/{round}").sample(list(names), len(names))

    def choose(self, ranked: Sequence[str], count: int, willing: Collection[str]) -> list[str]:
        """The first `count` in whole groups, and among them one that is `willing` to aggregate."""
        usable = self.groups.whole(ranked)
        chosen: dict[str, None] = {}
        for name in [*[name for name in usable if name in willing][:1], *usable]:
            if len(chosen) >= count:
                break
            chosen |= dict.fromkeys(self.groups.of(name))
        return list(chosen)
