"""Sends each round's figures to TensorBoard or MLflow, through their own libraries."""

import logging
import re
import threading
import time
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from sdflmq_pso.errors import InputError, require_extras
from sdflmq_pso.report.pages import flatten, numbers
from sdflmq_pso.store.files import make_private
from sdflmq_pso.store.reading import read_summary
from sdflmq_pso.store.records import Record

log = logging.getLogger(__name__)

# How long the end of a run waits for a tracker. MLflow tries a failing request again for minutes.
CLOSING_SECONDS = 15.0

# Each figure's name, value and round.
Batch = list[tuple[str, float, int]]


def _tensorboard(folder: Path, settings: dict[str, Any], batches: Iterable[Batch]) -> None:
    from tensorboard.summary import Writer

    writer = Writer(str(folder / "tensorboard"))
    make_private(folder)
    for batch in batches:
        for figure in batch:
            writer.add_scalar(*figure)
        writer.flush()
    writer.close()


def _mlflow(folder: Path, settings: dict[str, Any], batches: Iterable[Batch]) -> None:
    """A client of its own leaves alone whatever run the caller has active."""
    from mlflow import MlflowClient, get_tracking_uri
    from mlflow.entities import Metric, Param
    from mlflow.utils.file_utils import local_file_uri_to_path

    # A store on this machine that is new is made here, as MLflow would leave it open to other users.
    if (uri := get_tracking_uri()).startswith("sqlite:///"):
        database = Path(uri.removeprefix("sqlite:///").partition("?")[0])
        if database.parent.exists() and not database.exists():
            database.touch(0o600)
    elif uri.startswith("file:") or ":" not in uri:
        Path(local_file_uri_to_path(uri)).mkdir(0o700, parents=True, exist_ok=True)  # type: ignore[no-untyped-call]

    client, name, run = MlflowClient(), settings["federation"], read_summary(folder)["run"]
    experiment = client.get_experiment_by_name(f"sdflmq-pso/{name}")
    number = experiment.experiment_id if experiment else client.create_experiment(f"sdflmq-pso/{name}")
    if resumed := client.search_runs([number], f"tags.sdflmq_run = '{run}'"):
        key = resumed[0].info.run_id
        client.update_run(key, "RUNNING")
    else:
        key = client.create_run(number, tags={"sdflmq_run": run}, run_name=folder.resolve().name).info.run_id
        params = flatten(settings).items()
        client.log_batch(key, params=[Param(_mlflow_name(own), str(value)) for own, value in params])
    for batch in batches:
        now = round(1000 * time.time())
        client.log_batch(key, [Metric(_mlflow_name(own), value, now, step) for own, value, step in batch])
    endings = {"finished": "FINISHED", "failed": "FAILED"}
    client.set_terminated(key, endings.get(read_summary(folder)["status"], "KILLED"))


def _mlflow_name(name: str) -> str:
    """MLflow takes few signs in a name, and none that would read as a path out of its folder."""
    return re.sub(r"[^\w./ -]|(?<!\w)[./]|/$", "_", name[:250])


_TRACKERS = {"tensorboard": _tensorboard, "mlflow": _mlflow}


def require(name: str) -> None:
    """Refuse a tracker that is unknown or not installed. Its library loads now, and not during a round."""
    if name not in _TRACKERS:
        raise InputError(f"unknown tracker {name!r}; choose from {', '.join(_TRACKERS)}")
    require_extras("--track", name)
    import_module(name)


class Tracker:
    """Works on a thread of its own. The run folder has every figure anyway, so a failure costs a warning."""

    def __init__(self, name: str, settings: dict[str, Any]) -> None:
        self._name, self._settings = name, settings
        self._waiting = SimpleQueue[Record | None]()
        self._thread: threading.Thread | None = None

    def add(self, folder: Path, record: Record) -> None:
        """Returns at once. The thread starts with the first round, since only then is the folder known."""
        if not self._thread:
            self._thread = threading.Thread(target=self._send, args=(folder,), daemon=True)
            self._thread.start()
        if self._thread.is_alive():
            self._waiting.put(record)

    def close(self) -> None:
        if self._thread:
            self._waiting.put(None)
            self._thread.join(CLOSING_SECONDS)
            if self._thread.is_alive():
                log.warning("%s does not answer in time, so it may lack the last rounds", self._name)

    def _send(self, folder: Path) -> None:
        try:
            _TRACKERS[self._name](folder, self._settings, self._batches())
        except Exception as error:
            log.warning("tracking with %s failed, and has stopped: %.300r", self._name, error)

    def _batches(self) -> Iterator[Batch]:
        """The rounds that have come while a batch was sent make up the next one."""
        batch: Batch = []
        while record := self._waiting.get():
            batch += [(name, value, record.round) for name, value in _figures(record).items()]
            if self._waiting.empty():
                yield batch
                batch = []
        if batch:
            yield batch


def _figures(record: Record) -> dict[str, float]:
    own = record.model_dump(include={"delay", "attempts", "trial", "epsilon"}, exclude_none=True)
    own["clients"] = len(record.contributors)
    if record.examples:  # Under epsilon, nobody knows them.
        own["examples"] = record.examples
    return numbers(record.metrics) | {f"round/{key}": value for key, value in own.items()}
