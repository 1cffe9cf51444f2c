"""`join`: a user's own model and training loop as a client."""

import os
from collections.abc import Callable
from numbers import Real
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sdflmq_pso.client.machine import DEFAULT_PATIENCE
from sdflmq_pso.client.requirements import Require
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.messages import Job
from sdflmq_pso.protocol.topics import DEFAULT_FEDERATION
from sdflmq_pso.runtime.member import Member, Scores
from sdflmq_pso.tasks.base import Split
from sdflmq_pso.tensors import models
from sdflmq_pso.tensors.adapter import ModelAdapter
from sdflmq_pso.tensors.selection import Patterns, Selection
from sdflmq_pso.transport.address import Address

Evaluate = Callable[[Any], Scores]


class OwnModel:
    keeps_model = True

    def __init__(
        self, model: Any, selection: Selection, evaluate: Evaluate | None, validate: Evaluate | None
    ) -> None:
        for argument, scorer in {"evaluate": evaluate, "validate": validate}.items():
            if scorer and not callable(scorer):
                raise InputError(f"{argument} must be a function of the model, got {scorer!r:.80}")
        self._scorers = {"test": evaluate, "validation": validate or evaluate}
        self._model, self._selection = model, selection
        self._is_factory = callable(model) and not models.kind_of(model)
        self._restore: Callable[[], None] | None = None
        self._adapter: ModelAdapter | None = None
        if not self._is_factory:
            models.adapt(model, selection)  # A model that cannot travel is refused before any connection.

    def survey(self, job: Job) -> None:
        return None

    def build(self, job: Job) -> ModelAdapter:
        if self._is_factory:
            self._adapter = None
            self._adapter = models.adapt(self._model(dict(job.params)), self._selection)
        self._adapter = self._adapter or models.adapt(self._model, self._selection)
        if self._restore:
            self._restore()
        elif job.trial and not self._is_factory:
            # Every trial of one and the same model has to start where the first did.
            self._restore = self._adapter.restorer()
        return self._adapter

    def evaluate(self, split: Split) -> Scores:
        assert self._adapter
        if not (scorer := self._scorers[split]):
            return {}
        with self._adapter.evaluating():
            return scorer(self._adapter.model)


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
    share: Patterns = None,
    local: Patterns = None,
    site: str | None = None,
    client_id: str | None = None,
    publish_rate: float | None = None,
    slowdown: float = 1.0,
    require: Require = None,
) -> Member:
    """Join a federation, and return the member whose `rounds()` to loop over.

    `model` is a `torch.nn.Module`, a dict of NumPy arrays or torch tensors, or a function of the config that
    returns one. `share` is `"trainable"` or patterns of the tensors that travel, and `local` has patterns of
    those that do not. `evaluate` scores each global model on this client's test data. Tuning scores its
    trials with `validate`, or else with `evaluate`. With `aggregates=False` this client only trains. It gives
    up after `patience` seconds without a coordinator. `credentials` is this client's folder from
    `sdflmq-pso provision`. `site` names the site whose broker this is. `client_id` and `publish_rate` are for
    brokers that prescribe the one and limit the other. `slowdown` emulates a slower processor. With `"mask"`
    or `"seal"` in `require`, it refuses a job without that protection, and sends it nothing.
    """
    if not isinstance(credentials, str | os.PathLike | None):
        raise InputError(f"credentials must be the path of a folder, got {credentials!r:.80}")
    if not (isinstance(patience, Real) and patience > 0):
        raise InputError(f"patience must be a positive number of seconds, got {patience!r:.80}")
    if not (isinstance(slowdown, Real) and 1 <= slowdown <= 1000):
        raise InputError(f"slowdown must be a factor from 1 to 1000, got {slowdown!r:.80}")
    try:
        willing = TypeAdapter(bool).validate_python(aggregates)
    except ValidationError:
        raise InputError(f"aggregates must be True or False, got {aggregates!r:.80}") from None
    host = OwnModel(model, Selection.of(share, local), evaluate, validate)
    address = Address.parse(broker, credentials, site=site, client_id=client_id, publish_rate=publish_rate)
    return Member(
        address,
        federation,
        name,
        host,
        aggregates=willing,
        patience=patience,
        slowdown=slowdown,
        require=require,
    )
