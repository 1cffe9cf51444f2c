"""A run folder, read into typed values."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from sdflmq_pso.errors import InputError
from sdflmq_pso.store.held import shown_model
from sdflmq_pso.store.kept import BEST, kept_name
from sdflmq_pso.store.reading import read_model, read_rounds, read_summary
from sdflmq_pso.store.records import Record
from sdflmq_pso.store.service_reading import run_folder
from sdflmq_pso.store.trials import Trial, read_trials
from sdflmq_pso.tensors.nested import in_order
from sdflmq_pso.tensors.weights import Array

if TYPE_CHECKING:
    import pandas as pd

Round = int | Literal["best"] | None


@dataclass(frozen=True)
class Run:
    """A run folder's contents. `trials` is empty unless the run was a search."""

    folder: Path
    summary: dict[str, Any]
    rounds: list[Record]
    trials: list[Trial] = field(default_factory=list)

    def __repr__(self) -> str:
        trials = f"{len(self.trials)} trials, " if self.trials else ""
        return f"<Run {self.folder}: {self.status}, {trials}{len(self.rounds)} rounds, {self.metrics}>"

    @property
    def status(self) -> str:
        """`running`, `finished`, `stopped` or `failed`."""
        return str(self.summary["status"])

    @property
    def metrics(self) -> dict[str, Any]:
        """The last evaluation. After a search, the winner's on the test data, less `validation_metrics`."""
        return dict(self.summary["metrics"])

    @property
    def best(self) -> Trial | None:
        """The best trial so far."""
        best = self.summary.get("best")
        return self.trials[best["trial"] - 1] if best else None

    @property
    def clients(self) -> dict[str, dict[str, Any]]:
        """The figures of each client's last evaluation."""
        return dict(self.summary.get("clients", {}))

    @property
    def best_round(self) -> int | None:
        """The round whose model is in `best.safetensors`, in a run with `best=`."""
        return self.summary.get("best_round")

    def weights(self, round: Round = None) -> dict[str, Array]:
        """The latest global model, or a finished search's winner, by tensor name.

        Inside `on_round` it is that round's. `round` names another: "best", or one that `keep_every=` kept.
        """
        if round is None:
            return in_order(shown_model(self.folder) or read_model(self.folder))
        if not (round == "best" or isinstance(round, int)):
            raise InputError(f"round must be a number or 'best', got {round!r:.80}")
        name = kept_name(round) if isinstance(round, int) else BEST
        if not (self.folder / name).exists():
            setting = "--best" if round == "best" else "--keep-every"
            raise InputError(f"{self.folder} has no {name}: a run keeps it with {setting}")
        return in_order(read_model(self.folder, name))

    def load_into(self, model: Any, round: Round = None) -> Any:
        """Put `weights(round)` into `model` and return it, as `fl.load_into` does."""
        from sdflmq_pso.tensors.models import load_into

        return load_into(model, self.weights(round))

    def predict(self, table: "pd.DataFrame | Path | str", **params: Any) -> "pd.DataFrame":
        """Apply a built-in task's model to new rows, and return them with the answers as further columns.

        `params` say how `table` differs from the training data, as in `decimal=","`, or give `normal=N`.
        """
        from sdflmq_pso.tasks.predict import predict

        return predict(self.folder, table, params)


def load_run(folder: Path | str) -> Run:
    """Read a run folder, also one that is still being written. A service's gives its live version's run."""
    path = run_folder(Path(folder).expanduser())
    return Run(path, read_summary(path), read_rounds(path), read_trials(path))
