"""Writes a service's folder, so that a crash at any point leaves exactly one live version."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson
from filelock import FileLock, Timeout

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.protocol.messages import Ending
from sdflmq_pso.store import files, requests
from sdflmq_pso.store.catalog import Catalog, Failure, Version
from sdflmq_pso.store.folder import RunFolder
from sdflmq_pso.store.reading import LOCK
from sdflmq_pso.store.records import Attachment, Entry
from sdflmq_pso.store.service_reading import (
    CATALOG,
    HISTORY,
    RUNS,
    Past,
    holds_service,
    read_catalog,
    run_path,
)

PLACEMENT = "placement.json"

# What a kill during the first start may leave, and what a file system puts at its own top.
_NOTHING = (LOCK, files.partial_name(CATALOG), "lost+found")


class ServiceEntry(Attachment):
    """It is stored in the service's own folder, and every other entry in that of the current run."""


@dataclass(frozen=True)
class Commit(ServiceEntry):
    """`answers` is a request whose answer the catalog holds."""

    catalog: Catalog
    answers: requests.Request | None = None

    def store(self, folder: Path) -> None:
        text = orjson.dumps(self.catalog.model_dump(), option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
        files.replace_file(folder / CATALOG, text, as_owner=True)
        files.sync_folder(folder)
        if self.answers:
            self.answers.withdraw(folder)


@dataclass(frozen=True)
class Carried(ServiceEntry):
    """What a run hands on to the next: the placement strategy's state, and the groups of masked sums."""

    strategy: dict[str, Any]
    groups: list[list[str]]

    def store(self, folder: Path) -> None:
        files.replace_file(folder / PLACEMENT, orjson.dumps(self))


@dataclass(frozen=True)
class Pruned(ServiceEntry):
    """A commit without the run follows. If a kill comes first, this is stored again."""

    run: Version | Failure

    def store(self, folder: Path) -> None:
        line = Past(version=self.run) if isinstance(self.run, Version) else Past(failure=self.run)
        files.append_line(folder / HISTORY, line.model_dump_json(exclude_none=True).encode())
        # A file that cannot be removed costs only space.
        shutil.rmtree(run_path(folder, self.run.run), ignore_errors=True)


@dataclass(frozen=True)
class RunOver(ServiceEntry):
    error: Error | None = None

    def store(self, folder: Path) -> None:
        """A version that the catalog lists must outlast a power cut, and so must the name of its folder."""
        files.sync_folder(folder / RUNS)


class ServiceFolder:
    """Only the holder of its lock writes to it. `run` is the folder of the run under way.

    If that folder cannot be written, `run_error` says why, and the rest of the run's entries are dropped.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.run: RunFolder | None = None
        self.run_error: RunError | None = None
        self._lock = FileLock(path / LOCK, thread_local=False)

    def lock(self, patience: float = 0) -> bool:
        """False if another process has it."""
        with self._writing(InputError), suppress(Timeout):
            self._lock.acquire(timeout=patience)
        return self._lock.is_locked

    def open(self) -> Catalog:
        """Take the folder for a service, and make it if need be."""
        with self._writing(InputError):
            names = {own.name for own in self.path.iterdir()} if self.path.exists() else set()
            if CATALOG in names:
                read_catalog(self.path)  # A refused folder does not even gain a lock file.
            elif names.difference(_NOTHING):
                raise InputError(f"{self.path} is not empty, and is no service's: choose another --out")
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            # The command `models` holds the lock for a moment while no service runs.
            if not self.lock(patience=2):
                raise RunError(f"another service is running in {self.path}")
            if not holds_service(self.path):
                Commit(Catalog(id=secrets.token_hex(6))).store(self.path)
            (self.path / RUNS).mkdir(0o700, exist_ok=True)
            files.make_private(self.path)
            files.cut_torn_line(self.path / HISTORY)
        return read_catalog(self.path)

    def carried(self) -> Carried | None:
        with suppress(OSError, ValueError, TypeError):
            return Carried(**orjson.loads((self.path / PLACEMENT).read_bytes()))
        return None

    def write(self, item: Entry) -> None:
        if not isinstance(item, ServiceEntry):
            self._write_to_run(item)
            return
        with self._writing(RunError):
            if isinstance(item, RunOver) and (run := self.run):
                self.run = self.run_error = None
                run.close("failed" if item.error else "finished", item.error)
                if run.exists:
                    files.sync_folder(run.path)
            item.store(self.path)

    def close(self, status: Ending = "stopped", error: Error | None = None) -> None:
        """A run that is under way is only stopped, whatever has ended the service: it will be resumed."""
        try:
            if run := self.run:
                self.run = None
                run.close("stopped", error)
        finally:
            self._lock.release()

    def _write_to_run(self, item: Entry) -> None:
        assert self.run
        try:
            if not self.run_error:
                self.run.write(item)
        except RunError as error:
            self.run_error = error

    @contextmanager
    def _writing(self, kind: type[Error]) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise kind(f"cannot write to the service's folder {self.path}: {error.strerror}") from error
