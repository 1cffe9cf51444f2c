"""Finds the client whose training has diverged, by the length of its change to the model."""

import math
import statistics
from collections.abc import Callable, Mapping
from typing import NamedTuple

FACTOR = 1000


class _Change(NamedTuple):
    norm: float
    examples: int


class Outliers:
    """It remembers each client's latest change, so that an update which comes by itself is judged too."""

    def __init__(self) -> None:
        self._latest: dict[str, _Change] = {}

    def find(
        self, norms: Mapping[str, float], examples: Mapping[str, int], floor: Callable[[], float]
    ) -> dict[str, str]:
        """The clients to leave out, each with the reason. No change up to `floor()` is ever too long.

        A client with more examples than most takes more steps, so its limit is higher in proportion.
        """
        self._latest |= {name: _Change(norm, examples.get(name, 1)) for name, norm in norms.items() if norm}
        least = FACTOR * min((change.norm for change in self._latest.values()), default=math.inf)
        found = {}
        for name, norm in norms.items():
            if norm <= least or norm <= floor():
                continue
            others = [change for other, change in self._latest.items() if other != name]
            usual_norm, usual_examples = map(statistics.median, zip(*others, strict=True))
            if (ratio := norm / usual_norm) > FACTOR * max(1, examples.get(name, 1) / max(usual_examples, 1)):
                found[name] = f"it diverged: its change to the model is {ratio:.2g} times the others' median"
        for name in found:
            del self._latest[name]
        return found


def excess(norm: float, model_norm: float) -> int:
    """All that a masked client tells of its change: 0 unless that is longer than the whole model.

    Otherwise it is the powers of ten between the two, rounded up.
    """
    return math.ceil(math.log10(max(1, norm / max(1, model_norm))))
