"""A run folder, read into typed values."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sdflmq_pso.store.reading import read_model, read_rounds, read_summary
from sdflmq_pso.store.records import Record
from sdflmq_pso.store.trials import Trial, read_trials
from sdflmq_pso.tensors.weights import Array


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
        """The last evaluation. After a finished search, the winner's on the test data."""
        return dict(self.summary["metrics"])

    @property
    def best(self) -> Trial | None:
        """The best trial so far."""
        best = self.summary.get("best")
        return self.trials[best["trial"] - 1] if best else None

    def weights(self) -> dict[str, Array]:
        """The latest global model, or a finished search's winner, by tensor name."""
        return read_model(self.folder)

    def load_into(self, model: Any) -> None:
        """Put the stored tensors into `model`, in place. It may be wrapped, or have more, as with `share`."""
        from sdflmq_pso.tensors.models import load_into

        load_into(model, self.weights())


def load_run(folder: Path | str) -> Run:
    """Read a run folder, also one that is still being written."""
    path = Path(folder).expanduser()
    return Run(path, read_summary(path), read_rounds(path), read_trials(path))
