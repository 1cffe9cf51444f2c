"""What travels up a tree."""

from dataclasses import dataclass, field

from sdflmq_pso.aggregation.metric_pool import Figures, OddMetric
from sdflmq_pso.metrics import Metric
from sdflmq_pso.tensors.weights import Weights


@dataclass(frozen=True)
class Update:
    """What one client or a whole subtree adds to a round. Without examples there are no weights."""

    weights: Weights | None = None
    examples: int = 0
    metrics: dict[str, Metric] = field(default_factory=dict)
    contributors: tuple[str, ...] = ()
    # Why this client could not do its work in a trial.
    failure: str = ""
    odd_metrics: tuple[OddMetric, ...] = ()
    # In an evaluation, each contributor's own figures.
    clients: dict[str, Figures] = field(default_factory=dict)
    # The local steps of one client's training, if it has said.
    steps: int | None = None
    # Each contributor's examples, and the L2 norm of its change to the model.
    counts: dict[str, int] = field(default_factory=dict)
    norms: dict[str, float] = field(default_factory=dict)
    # The contributors whose norm was cut down, and those whose examples were.
    clipped: tuple[str, ...] = ()
    capped: tuple[str, ...] = ()
