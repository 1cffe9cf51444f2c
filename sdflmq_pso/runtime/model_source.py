"""What a member needs of whoever builds and scores its model."""

from typing import Any, Protocol, SupportsIndex

from sdflmq_pso.metrics import Metric
from sdflmq_pso.protocol.messages import Job
from sdflmq_pso.runtime.step import Metrics, as_count, as_metrics
from sdflmq_pso.store.live_version import LiveVersion
from sdflmq_pso.tasks.base import Split
from sdflmq_pso.tensors.adapter import ModelAdapter

# An evaluation's metrics, or the number of examples and the metrics.
Scores = Metrics | tuple[SupportsIndex, Metrics]


class ModelSource(Protocol):
    """Where a member's model comes from: the user, or a built-in task."""

    # False if nobody sees the model outside its steps. The member then keeps no copy of the global weights.
    keeps_model: bool

    @property
    def splits(self) -> tuple[Split, ...]:
        """The data that the model can be evaluated on."""

    def survey(self, job: Job) -> dict[str, Any] | None: ...

    def build(self, job: Job) -> ModelAdapter: ...

    def evaluate(self, split: Split) -> Scores: ...

    def compare(self, job: Job, live: LiveVersion) -> tuple[Scores, Scores] | None:
        """The test scores of the model and of `live` on the same data. None if `live` does not fit."""

    def rest(self) -> None:
        """A service's run is over, and what only that run needed can be freed."""


def metrics_of(scores: Scores, examples: int) -> dict[str, Metric]:
    """`examples` is the weight of plain numbers that come without their own."""
    match scores:
        case (count, metrics):
            return as_metrics(metrics, as_count(count))
    return as_metrics(scores, examples)
