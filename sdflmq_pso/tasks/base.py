"""What a built-in task gives the runtime."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import Metric


@dataclass(frozen=True)
class Shard:
    """Part `index` (from 0) of `count` equal claims on a data set."""

    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `I/N`. `N/N` is `0/N`, so a fleet may number its shards from 0 or from 1."""
        index, _, count = (part.strip() for part in text.partition("/"))
        if not (index.isdecimal() and count.isdecimal() and max(int(index), 1) <= int(count)):
            raise InputError(f"shard must be I/N with I at most N, such as 3/10, got {text!r}")
        return cls(int(index) % int(count), int(count))


@dataclass(frozen=True)
class Seat:
    """One client's name and its share of the data. Without `data` the task generates some."""

    name: str
    data: Path | None = None
    shard: Shard | None = None


class Learner(Protocol):
    """One client's model and data. The runtime loads the global weights into `model` in place."""

    @property
    def model(self) -> Any:
        """A `torch.nn.Module` or a `dict[str, numpy.ndarray]`."""

    def train(self, round: int) -> tuple[int, dict[str, float]]:
        """Train for one round, and return the examples to weigh the update by and the mean loss."""

    def evaluate(self) -> dict[str, Metric]:
        """Score `model` on this client's test rows."""


class Task(Protocol):
    """A model and a way to read its data. Only `learner` may import torch."""

    def params(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Check the user's hyperparameters and fill in the defaults."""

    def seats(self, data: Path | None, clients: int | None) -> list[Seat]:
        """Divide `data` among the clients of a federation on one machine."""

    def learner(self, seat: Seat, params: Mapping[str, Any], seed: int) -> Learner:
        """Read the seat's data and build a warmed-up model whose first weights follow from `seed` alone."""
