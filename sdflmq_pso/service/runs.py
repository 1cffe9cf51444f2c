"""All that a service's loop reads from its folder. What the loop writes, it yields."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sdflmq_pso.coordinator.training.hooks import Hooks
from sdflmq_pso.coordinator.training.inputs import RunInputs
from sdflmq_pso.errors import InputError, RunError
from sdflmq_pso.placement import Strategy
from sdflmq_pso.runtime.run_inputs import inputs_of
from sdflmq_pso.settings.run import RunSettings
from sdflmq_pso.store.audit import Stored
from sdflmq_pso.store.catalog import Catalog, Version
from sdflmq_pso.store.folder import RunFolder
from sdflmq_pso.store.initial import InitialModel
from sdflmq_pso.store.live_version import LiveVersion
from sdflmq_pso.store.reading import SUMMARY, holds_run, read_model
from sdflmq_pso.store.service_folder import ServiceFolder
from sdflmq_pso.store.service_reading import read_version, run_path
from sdflmq_pso.store.tensor_files import model_hash
from sdflmq_pso.tasks import TaskModel
from sdflmq_pso.tasks.agreement import Agreement
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import Weights

log = logging.getLogger(__name__)


class WarmStart:
    """The live version's weights, if they fit the run. `version` is then its number."""

    def __init__(self, model: InitialModel, number: int, agreement: Agreement | None) -> None:
        self.version: int | None = None
        self._model, self._number, self._agreement = model, number, agreement

    def weights(self, schema: Schema, offers: Iterable[Schema]) -> Weights | None:
        try:
            if self._agreement and not self._agreement.warm:
                raise InputError("the columns, the classes or the network have changed")
            weights = self._model.weights(schema, offers)
        except InputError as error:
            log.info("training afresh, and not from version %d: %s", self._number, error)
            return None
        self.version = self._number
        return weights

    def compare(self, agreed: dict[str, Any]) -> None:
        """A warm start has the scaling of its weights, so there is nothing to warn of."""


@dataclass(frozen=True)
class Recipe:
    """What each run is made of. `stored` are its settings as a run folder keeps them.

    `reopen` takes over the folder of an unfinished run, or raises an `InputError` if that cannot go on.
    """

    settings: RunSettings
    stored: dict[str, Any]
    strategy: Callable[[], Strategy]
    hooks: Hooks = Hooks()  # noqa: RUF009  It is frozen.
    init: Path | None = None
    reopen: Callable[[RunFolder], Stored] = RunFolder.reopen


class Runs:
    def __init__(self, folder: ServiceFolder, recipe: Recipe) -> None:
        self._folder, self._recipe, self.settings = folder, recipe, recipe.settings

    @property
    def write_error(self) -> RunError | None:
        """Why an entry of the current run could not be stored."""
        return self._folder.run_error

    def was_begun(self, run: int) -> bool:
        return (run_path(self._folder.path, run) / SUMMARY).exists()

    def hash_of(self, run: int) -> str:
        return model_hash(read_model(run_path(self._folder.path, run)))

    def free_number(self, catalog: Catalog) -> int:
        """A catalog from a backup may be older than the run folders beside it."""
        number = catalog.runs_begun + 1
        while run_path(self._folder.path, number).exists():
            number += 1
        return number

    def open(self, catalog: Catalog, live: LiveVersion | None) -> RunInputs:
        """Begin the catalog's current run, or take it up again."""
        assert catalog.current
        recipe, settings = self._recipe, self._recipe.settings
        about = {"task": settings.task, "params": settings.params, "settings": recipe.stored}
        run = RunFolder(run_path(self._folder.path, catalog.current.run), about)
        stored = recipe.reopen(run) if holds_run(run.path) else None
        run.summary |= {"hooks": recipe.hooks.names, **catalog.spent}
        self._folder.run = run
        inputs = inputs_of(settings, run, stored, recipe.hooks, None if live else recipe.init)
        inputs = replace(inputs, run=run.summary["run"], epoch=run.summary["epoch"])
        version = catalog.version(catalog.live)
        if inputs.saved or not (live and version) or live.task != settings.task:
            return inputs
        agreement = None
        if live.task:
            agreement = Agreement(
                live.task, live=TaskModel(live.task, live.params, live.agreed, live.weights)
            )
        weights = InitialModel(run_path(self._folder.path, version.run))
        return replace(inputs, agreement=agreement, init=WarmStart(weights, live.number, agreement))

    def carried(self) -> tuple[Strategy, list[list[str]]]:
        """The placement strategy and the groups as the last run left them."""
        strategy = self._recipe.strategy()
        if not (carried := self._folder.carried()):
            return strategy, []
        try:
            strategy.restore(carried.strategy)
        except InputError as error:
            log.info("placement starts to learn anew: %s", error)
            strategy = self._recipe.strategy()
        return strategy, carried.groups

    def load(self, version: Version) -> LiveVersion:
        summary, weights = read_version(self._folder.path, version)
        task, params, agreed = summary.get("task"), summary.get("params"), summary.get("agreed")
        if task and not (isinstance(params, dict) and isinstance(agreed, dict)):
            raise InputError(f"the summary of version {version.version} lacks its params or its scaling")
        return LiveVersion(version.version, task, params or {}, agreed or {}, weights)
