"""Sends each round's figures to TensorBoard or MLflow, through their own libraries."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sdflmq_pso.errors import InputError
from sdflmq_pso.report.pages import flatten, numbers
from sdflmq_pso.store.reading import read_summary
from sdflmq_pso.store.records import Record

log = logging.getLogger(__name__)

# Takes a round's number and its figures.
Send = Callable[[int, dict[str, float]], None]


@contextmanager
def _tensorboard(folder: Path, settings: dict[str, Any]) -> Iterator[Send]:
    from tensorboard.summary import Writer

    writer = Writer(str(folder / "tensorboard"))

    def send(round: int, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            writer.add_scalar(name, value, round)
        writer.flush()

    try:
        yield send
    finally:
        writer.close()


@contextmanager
def _mlflow(folder: Path, settings: dict[str, Any]) -> Iterator[Send]:
    """A client of its own leaves alone whatever run the caller has active."""
    from mlflow import MlflowClient

    client, name, run = MlflowClient(), settings["federation"], read_summary(folder)["run"]
    experiment = client.get_experiment_by_name(f"sdflmq-pso/{name}")
    number = experiment.experiment_id if experiment else client.create_experiment(f"sdflmq-pso/{name}")
    if resumed := client.search_runs([number], f"tags.sdflmq_run = '{run}'"):
        key = resumed[0].info.run_id
        client.update_run(key, "RUNNING")
    else:
        key = client.create_run(number, tags={"sdflmq_run": run}, run_name=folder.resolve().name).info.run_id
        for setting, value in flatten(settings).items():
            client.log_param(key, _mlflow_name(setting), value)

    def send(round: int, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            client.log_metric(key, _mlflow_name(name), value, step=round)

    try:
        yield send
    finally:
        endings = {"finished": "FINISHED", "failed": "FAILED"}
        client.set_terminated(key, endings.get(read_summary(folder)["status"], "KILLED"))


def _mlflow_name(name: str) -> str:
    """MLflow takes few signs in a name, and none that would read as a path out of its folder."""
    return re.sub(r"[^\w./ -]|(?<!\w)[./]|/$", "_", name[:250])


_TRACKERS = {"tensorboard": _tensorboard, "mlflow": _mlflow}


def require(name: str) -> None:
    """Refuse, before a run starts, a tracker that is unknown or not installed."""
    if name not in _TRACKERS:
        raise InputError(f"unknown tracker {name!r}; choose from {', '.join(_TRACKERS)}")
    if not find_spec(name):
        raise InputError(f"tracking with {name} needs an extra: pip install 'sdflmq-pso[{name}]'")


@contextmanager
def track(name: str, folder: Path, settings: dict[str, Any]) -> Iterator[Callable[[Record], None]]:
    """Give the callback for each round of the run in `folder`, which must exist.

    The run folder has every figure anyway, so a tracker that fails costs a warning and never the run.
    """
    require(name)
    send: Send | None = None

    @contextmanager
    def guarded() -> Iterator[None]:
        nonlocal send
        try:
            yield
        except Exception as error:
            send = None
            log.warning("tracking with %s failed, and has stopped: %.300r", name, error)

    def on_round(record: Record) -> None:
        if send:
            with guarded():
                send(record.round, _figures(record))

    stack = ExitStack()
    try:
        with guarded():
            send = stack.enter_context(_TRACKERS[name](folder, settings))
        yield on_round
    finally:
        with guarded():
            stack.close()


def _figures(record: Record) -> dict[str, float]:
    own = record.model_dump(include={"delay", "examples", "attempts", "trial", "epsilon"}, exclude_none=True)
    own["clients"] = len(record.contributors)
    return numbers(record.metrics) | {f"round/{key}": value for key, value in own.items()}
