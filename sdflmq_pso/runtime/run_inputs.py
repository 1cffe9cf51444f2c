"""Reads what a run starts from: its first weights, or all that an earlier coordinator has left."""

from pathlib import Path

from sdflmq_pso.coordinator.training.best import BestModel
from sdflmq_pso.coordinator.training.hooks import Hooks
from sdflmq_pso.coordinator.training.inputs import RunInputs
from sdflmq_pso.settings.run import RunSettings
from sdflmq_pso.store.audit import Stored
from sdflmq_pso.store.folder import RunFolder
from sdflmq_pso.store.initial import InitialModel
from sdflmq_pso.store.kept import read_best
from sdflmq_pso.store.pending import read_pending
from sdflmq_pso.tasks.agreement import Agreement


def inputs_of(
    settings: RunSettings, folder: RunFolder, stored: Stored | None, hooks: Hooks, init: Path | None
) -> RunInputs:
    """`stored` is what the folder holds, if the run is resumed."""
    best_round = BestModel(settings, folder.summary, stored.history).best_round if stored else None
    trained = (stored.history or [stored.checkpoint.record]) if stored and stored.checkpoint else ()
    return RunInputs(
        agreement=Agreement(settings.task, folder.summary, trained) if settings.task else None,
        init=InitialModel(init) if init else None,
        hooks=hooks,
        saved=stored.checkpoint if stored else None,
        history=stored.history if stored else (),
        pending=read_pending(folder.path) if stored else (),
        summary=dict(folder.summary),
        best_model=read_best(folder.path, best_round)
        if stored and 0 < (best_round or 0) < stored.round
        else None,
    )
