"""What the command `models` does: it lists a service's versions, and has the service change the live one."""

import time
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

from sdflmq_pso.errors import InputError, RunError
from sdflmq_pso.service import changes
from sdflmq_pso.store.catalog import Answer, Catalog, Current, Failure, Version
from sdflmq_pso.store.requests import Request
from sdflmq_pso.store.service_folder import Commit, ServiceFolder
from sdflmq_pso.store.service_reading import read_catalog, read_history, read_version, run_path

# How long a service may take to start, and how long one that runs may be busy with something else.
_START_SECONDS, _ANSWER_SECONDS = 5.0, 120.0
_POLL_SECONDS = 0.05


def listing(folder: Path) -> dict[str, Any]:
    """What `models --json` prints."""
    catalog = read_catalog(folder)
    versions, failures = read_history(folder, catalog)

    def described(run: Version | Failure | Current) -> dict[str, Any]:
        fields = run.model_dump(exclude={"hash", "pruned"})
        times = {name: _local(fields[name]) for name in ("started", "finished") if name in fields}
        kept = isinstance(run, Current) or not run.pruned
        return fields | times | {"folder": str(run_path(folder, run.run)) if kept else None}

    return {
        "live": catalog.live,
        "versions": [described(own) | {"live": own.version == catalog.live} for own in versions],
        "failures": [described(own) for own in failures],
        "previous": catalog.earlier[-1] if catalog.earlier else None,
        "current": described(catalog.current) if catalog.current else None,
        "epsilon": catalog.spent.get("epsilon"),
    }


def ask(folder: Path, request: Request) -> str:
    """Return what became of the request, once that is on disk. A refusal is an `InputError`."""
    read_catalog(folder)
    try:
        request.post(folder)
    except OSError as error:
        raise InputError(f"cannot write to the service's folder {folder}: {error.strerror}") from error
    try:
        answer, note = _await_answer(folder, request)
    finally:
        request.withdraw(folder)
    if not answer.taken:
        raise InputError(answer.text)
    return answer.text + note


def _await_answer(folder: Path, request: Request) -> tuple[Answer, str]:
    """The service may start, stop or die meanwhile. Whoever holds the folder's lock answers."""
    began = time.monotonic()
    while not (answer := read_catalog(folder).answers.get(request.id)):
        waited = time.monotonic() - began
        if request.action != "train" or waited > _START_SECONDS:
            with closing(ServiceFolder(folder)) as own:
                if own.lock():
                    note = "; no service is running, so the clients get it when one starts"
                    return _answer_alone(own, request), note
        if waited > _ANSWER_SECONDS:
            raise RunError(f"the service in {folder} has not answered for {_ANSWER_SECONDS:g} s")
        time.sleep(_POLL_SECONDS)
    return answer, ""


def _answer_alone(folder: ServiceFolder, request: Request) -> Answer:
    def check(changed: Catalog) -> None:
        if live := changed.version(changed.live):
            read_version(folder.path, live)

    catalog = read_catalog(folder.path)
    if request.action == "train" and request.id not in catalog.answers:
        request.withdraw(folder.path)
        raise RunError(f"no service is running in {folder.path}: start it with `sdflmq-pso serve`")
    catalog = changes.answered(catalog, request, time.time(), check)
    folder.write(Commit(catalog, request))
    return catalog.answers[request.id]


def _local(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")
