"""`join`: a user's own model and training loop as a client."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sdflmq_pso.client.machine import DEFAULT_PATIENCE
from sdflmq_pso.metrics import Metric
from sdflmq_pso.protocol.messages import Job
from sdflmq_pso.protocol.topics import DEFAULT_FEDERATION
from sdflmq_pso.runtime.member import Member
from sdflmq_pso.tasks.base import Split
from sdflmq_pso.tensors import models
from sdflmq_pso.tensors.weights import Weights
from sdflmq_pso.transport.address import Address

Evaluate = Callable[[Any], Mapping[str, Metric]]


class OwnModel:
    def __init__(self, model: Any, evaluate: Evaluate | None, validate: Evaluate | None) -> None:
        self._factory = model if callable(model) and not models.is_module(model) else None
        self._model = model
        self._first_weights: Weights | None = None
        self._scorers = {"test": evaluate, "validation": validate or evaluate}
        if not self._factory:
            models.schema_of(model)  # A model that cannot travel is refused before any connection is made.

    def survey(self, job: Job) -> None:
        return None

    def build(self, job: Job) -> Any:
        if self._factory:
            self._model = self._factory(dict(job.params))
        elif self._first_weights:
            models.load(self._model, self._first_weights)
        elif job.trial:
            # Every trial of one and the same model has to start where the first did.
            self._first_weights = models.snapshot(self._model, models.schema_of(self._model))
        return self._model

    def evaluate(self, split: Split) -> Mapping[str, Metric]:
        scorer = self._scorers[split]
        if not scorer:
            return {}
        # `model.eval()` in a scorer would otherwise switch off dropout and BatchNorm for the next round.
        modes = (
            [(part, part.training) for part in self._model.modules()] if models.is_module(self._model) else []
        )
        scores = scorer(self._model)
        for part, training in modes:
            part.training = training
        return scores


def join(
    broker: str,
    *,
    name: str,
    model: Any,
    federation: str = DEFAULT_FEDERATION,
    evaluate: Evaluate | None = None,
    validate: Evaluate | None = None,
    aggregates: bool = True,
    patience: float = DEFAULT_PATIENCE,
    credentials: Path | str | None = None,
    site: str | None = None,
    client_id: str | None = None,
    publish_rate: float | None = None,
) -> Member:
    """Join a federation, and return the member whose `rounds()` to loop over.

    `model` is a `torch.nn.Module`, a dict of NumPy arrays, or a function of the config that returns one.
    `evaluate` scores each global model on this client's test data. Tuning scores its trials with `validate`,
    or else with `evaluate`. With `aggregates=False` this client only trains. It gives up after `patience`
    seconds without a coordinator. `credentials` is this client's folder from `sdflmq-pso provision`.
    """
    host = OwnModel(model, evaluate, validate)
    address = Address.parse(broker, credentials, site=site, client_id=client_id, publish_rate=publish_rate)
    return Member(address, federation, name, host, aggregates=aggregates, patience=patience)
