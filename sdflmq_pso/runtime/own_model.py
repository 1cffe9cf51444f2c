"""`join`: a user's own model and training loop as a client."""

import logging
import os
import pickle
import weakref
from collections.abc import Callable
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.messages import Job
from sdflmq_pso.runtime.member import Member, undo_training
from sdflmq_pso.runtime.model_source import Scores
from sdflmq_pso.settings.client import ClientSettings
from sdflmq_pso.store.live_version import LiveVersion
from sdflmq_pso.tasks.base import Split
from sdflmq_pso.tensors import layout, models
from sdflmq_pso.tensors.adapter import ModelAdapter
from sdflmq_pso.tensors.nested import in_order
from sdflmq_pso.tensors.sharing import Patterns, Sharing
from sdflmq_pso.tensors.weights import Array, Weights

log = logging.getLogger(__name__)

Evaluate = Callable[[Any], Scores]


class _PersonalTensors:
    """Each trial's local tensors, since any trial may go on later. Past 16 MiB they go to a file."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(2**24)  # noqa: SIM115
        self._extents: dict[object, tuple[int, int]] = {}
        weakref.finalize(self, self._file.close)

    def put(self, key: object, tensors: dict[str, Array]) -> None:
        content, (start, size) = pickle.dumps(tensors, protocol=5), self._extents.get(key, (0, 0))
        start = self._file.seek(start) if len(content) <= size else self._file.seek(0, os.SEEK_END)
        self._extents[key] = start, self._file.write(content)

    def get(self, key: object) -> dict[str, Array]:
        if key not in self._extents:
            return {}
        self._file.seek(self._extents[key][0])
        tensors: dict[str, Array] = pickle.load(self._file)
        return tensors


class OwnModel:
    keeps_model = True

    def __init__(
        self,
        model: Any,
        evaluate: Evaluate | None = None,
        validate: Evaluate | None = None,
        share: Patterns = None,
        local: Patterns = None,
    ) -> None:
        for argument, scorer in {"evaluate": evaluate, "validate": validate}.items():
            if scorer and not callable(scorer):
                raise InputError(f"{argument} must be a function of the model, got {scorer!r:.80}")
        self._evaluate, self._validate = evaluate, validate
        self._model, self._sharing = model, Sharing.of(share, local)
        self._is_factory = callable(model) and not models.kind_of(model)
        self._adapter: ModelAdapter | None = None
        self._scorers: dict[Split, Evaluate] = {}
        # The run and trial whose personal tensors are in the model, and those of the others.
        self._trial: tuple[str, int] | None = None
        self._personal = _PersonalTensors()
        # Without a factory, all trials train one model, and each has to start where the first did.
        self._first: dict[str, Array] = {}
        if not self._is_factory:
            self._adapt(model)  # A model that cannot travel is refused before any connection.

    def survey(self, job: Job) -> None:
        return None

    def build(self, job: Job) -> ModelAdapter:
        if self._adapter and self._trial and (self._is_factory or self._trial[1]):
            self._personal.put(self._trial, self._adapter.copy(self._adapter.personal))
        self._trial = None
        if self._is_factory or not self._adapter:
            self._adapter = None
            model = self._model(dict(job.params)) if self._is_factory else self._model
            undo_training(model)
            self._adapter = self._adapt(model)
        elif job.service:
            # Its owner may have added or replaced tensors since the last run.
            self._adapter = self._adapt(self._adapter.model)
        adapter = self._adapter
        if job.trial and not self._is_factory:
            self._first = self._first or adapter.copy([*adapter.schema.spans, *adapter.personal])
            adapter.restore(self._first)
        # Under a service, each run goes on with the personal tensors of the one before.
        self._trial = "service" if job.service else job.run, job.trial
        if personal := self._personal.get(self._trial):
            adapter.restore({name: personal[name] for name in personal.keys() & adapter.personal})
        # Data that chooses a search's winner cannot test it too.
        validate = self._validate or self._evaluate
        test = None if job.trial and validate == self._evaluate else self._evaluate
        scorers: dict[Split, Evaluate | None] = {"validation": validate, "test": test}
        self._scorers = {split: scorer for split, scorer in scorers.items() if scorer}
        return adapter

    def _adapt(self, model: Any) -> ModelAdapter:
        return models.adapt(model, self._sharing)

    @property
    def splits(self) -> tuple[Split, ...]:
        return tuple(self._scorers)

    def evaluate(self, split: Split) -> Scores:
        assert self._adapter
        return self._score(self._adapter, split)

    def compare(self, job: Job, live: LiveVersion) -> tuple[Scores, Scores] | None:
        """This may leave the live version's weights in the model."""
        assert self._adapter
        weights, adapter = Weights.of(live.weights), self._adapter
        if self._is_factory and live.params != job.params:
            try:
                adapter = models.adapt(self._model(dict(live.params)), self._sharing)
                adapter.restore(self._adapter.copy(self._adapter.personal & adapter.personal))
            except Exception as error:
                log.warning("cannot build the model of version %d from its params: %r", live.number, error)
                adapter = self._adapter
        if not layout.same_tensors(adapter.schema, weights.schema):
            return None
        candidate = self.evaluate("test")
        adapter.write(weights)
        return candidate, self._score(adapter, "test")

    def rest(self) -> None:
        """The model is the user's, and stays."""

    def _score(self, adapter: ModelAdapter, split: Split) -> Scores:
        with adapter.evaluating():
            return self._scorers[split](adapter.model)


def join(
    broker: str,
    *,
    name: str,
    model: Any,
    evaluate: Evaluate | None = None,
    validate: Evaluate | None = None,
    share: Patterns = None,
    local: Patterns = None,
    on_live: Callable[[int, dict[str, Array]], object] | None = None,
    config: Path | str | None = None,
    **settings: Any,
) -> Member:
    """Join a federation, and return the member whose `rounds()` to loop over.

    `model` is a `torch.nn.Module`, or arrays of NumPy, JAX or torch in a dict, list or tuple, which may be
    nested, or a function of the config that returns a model.

    `share` is `"trainable"` or patterns of the tensors that travel, and `local` has patterns of
    those that do not. `evaluate` scores each global model on this client's test data, and `validate` scores
    the trials of a search. The other keywords are `aggregates`, `slowdown` and the options of
    `sdflmq-pso client`, such as `federation`, `credentials` and `require`. `config` is a TOML file of them.

    Under a service, `on_live(version, weights)` gets the live version's number and its NumPy arrays by name:
    at the start and after each change, on another thread, but never during a step or an `evaluate`. With
    `state`, a folder, the version is kept on disk, and `join` hands it over before it turns to the broker.
    """
    if on_live is not None and not callable(on_live):
        raise InputError(f"on_live must be a function of the version and its weights, got {on_live!r:.80}")
    checked = ClientSettings.gather(settings | {"broker": broker, "name": name}, config)
    source = OwnModel(model, evaluate, validate, share, local)
    if not on_live:
        return Member(checked, source)
    return Member(checked, source, on_live=lambda live: on_live(live.number, in_order(live.weights)))
