"""What a built-in task gives the runtime."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, Self, runtime_checkable

from numpy.typing import NDArray

from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import Metric
from sdflmq_pso.tasks.series import SeriesSource

Split = Literal["test", "validation"]
Objective = tuple[str, Literal["min", "max"]]


class DataError(InputError):
    """A message that quotes from the data. Only `public`, which lacks the quote, may leave the client."""

    def __init__(self, before: str, quote: str = "", after: str = "") -> None:
        super().__init__(before + quote + after)
        self.public = before + after


class MixedDataError(InputError):
    """Generated and real data would meet in one model. The client must leave, even during a search."""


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
class ClientData:
    """One client's name and its share of the data: files, or a `source` of readings.

    With neither, the task generates some.
    """

    name: str
    data: Path | None = None
    shard: Shard | None = None
    source: SeriesSource | None = None

    @property
    def generated(self) -> bool:
        return self.data is None and self.source is None

    @property
    def origin(self) -> str:
        """Where the data is, for a message."""
        return str(self.data or ("the generated data" if self.generated else "its readings"))


@dataclass(frozen=True)
class TaskModel:
    """A task's trained model: its weights, and the columns and scaling that they were trained with."""

    task: str
    params: dict[str, Any]
    agreed: dict[str, Any]
    weights: dict[str, NDArray[Any]]


class Learner(Protocol):
    """One client's model and data. The runtime loads the global weights into `model` in place."""

    @property
    def model(self) -> Any:
        """A `torch.nn.Module` or a `dict[str, numpy.ndarray]`."""

    def train(self, round: int) -> tuple[int, dict[str, float]]:
        """Train for one round, and return the examples to weigh the update by and the mean loss."""

    def evaluate(self, split: Split = "test") -> dict[str, Metric]:
        """Score `model` on this client's rows. Validation rows are unseen only with the param `holdout`."""


class Trained(NamedTuple):
    """A round's outcome: the examples to weigh the update by, the mean loss and the local steps taken."""

    examples: int
    metrics: dict[str, float]
    steps: int | None = None


@runtime_checkable
class BudgetedLearner(Learner, Protocol):
    """A learner that can keep to `--round-budget`. Any other trains in full."""

    def train_until(self, round: int, deadline: float) -> Trained:
        """As `train`, but stop after the step in which `time.monotonic()` passes `deadline`."""


class Task(Protocol):
    """A model and a way to read its data. Only `learner` may import torch.

    More methods are optional. Under masks, `coarse(survey)` gives what is sent in place of a survey.
    Under noise there is no survey, and `assume(params)` takes the place of `agree`. `for_clients(agreed)`
    leaves out what only the coordinator may see. `versions.py` names three that a service uses.
    """

    @property
    def objective(self) -> Objective:
        """The figure that tuning improves and the progress bar shows, and which way is better."""

    def params(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Check the user's hyperparameters, typed or as text, and fill in the defaults, ready for JSON."""

    def seats(self, data: Path | None, clients: int | None, params: Mapping[str, Any]) -> list[ClientData]:
        """Divide `data` among the clients of a federation on one machine."""

    def survey(self, client: ClientData, params: Mapping[str, Any]) -> dict[str, Any]:
        """Sum up the client's training data for `agree`, ready for JSON and without any row."""

    def agree(self, surveys: Mapping[str, Mapping[str, Any]], params: Mapping[str, Any]) -> dict[str, Any]:
        """Settle, from the surveys by client name, what all must share: columns, classes and scaling."""

    def learner(
        self, client: ClientData, params: Mapping[str, Any], seed: int, agreed: Mapping[str, Any]
    ) -> Learner:
        """Read the client's data and build a warmed-up model whose first weights follow from `seed` alone."""
