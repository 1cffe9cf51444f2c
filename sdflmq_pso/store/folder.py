"""Writes a run folder, so that a crash at any point loses no committed round."""

import itertools
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson
from filelock import FileLock, Timeout

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.protocol.messages import Ending
from sdflmq_pso.store import files
from sdflmq_pso.store.audit import Stored, audit
from sdflmq_pso.store.checkpoints import Origin, write_checkpoint
from sdflmq_pso.store.held import HeldModels
from sdflmq_pso.store.matrices import SUMMARY_CELLS, for_journal, within
from sdflmq_pso.store.reading import FORMAT, JOURNAL, LOCK, REPORT, SUMMARY, holds_false_start, holds_run
from sdflmq_pso.store.records import Attachment, Checkpoint, Entry, Record, Summary

RUNS = Path("runs")
_MAX_INDENTED_BYTES = 2**17


class RunFolder:
    """Nothing is made on disk until the first write, so a run that never starts leaves nothing behind."""

    def __init__(self, out: Path | None, about: dict[str, Any]) -> None:
        self.path = out or RUNS
        self.summary: dict[str, Any] = {
            "format": FORMAT,
            "status": "running",
            "rounds": 0,
            "total_delay": 0.0,
            "metrics": {},
            "run": secrets.token_hex(6),
            "epoch": 1,
            "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
            **about,
        }
        self.held = HeldModels()
        self._delays: list[float] = []
        self._named = out is not None
        self._lock: FileLock | None = None
        self._written = False
        # A round that is committed, but whose line waits for its evaluation.
        self._unjournalled: Record | None = None

    def check_free(self) -> None:
        with _writing(self.path, InputError):
            if self._named and holds_run(self.path) and not holds_false_start(self.path):
                raise InputError(f"{self.path} is not empty: choose another --out, or --resume the run in it")
            home = next(path for path in (self.path, *self.path.absolute().parents) if path.exists())
            if not (home.is_dir() and os.access(home, os.W_OK)):
                raise InputError(f"cannot make a run folder in {home}: it is not a writable folder")

    def reopen(self) -> Stored:
        """Take over the run in this folder, as its next epoch. Only a write changes the folder."""
        try:
            with _writing(self.path, InputError):
                if not (self.path / LOCK).exists():
                    audit(self.path)  # A refused folder does not even gain a lock file.
                self._acquire()
                stored = audit(self.path)
        except Error:
            self.release()
            raise
        earlier = {k: v for k, v in stored.summary.items() if k not in ("reason", "stopped_early")}
        self.summary = earlier | {
            "status": "running",
            "epoch": earlier["epoch"] + 1,
            "settings": self.summary["settings"],
            "rounds": len(stored.records),
        }
        self._delays = list(stored.delays)
        self.summary["total_delay"] = sum(self._delays)
        for record in stored.records[earlier["rounds"] :]:
            self._summarise(record)
        if stored.checkpoint and len(stored.records) < stored.round:
            self._unjournalled = stored.checkpoint.record
        return stored

    def write(self, item: Entry) -> None:
        with _writing(self.path, RunError):
            if not self._lock:
                self._create()
            if not self._written:
                files.make_private(self.path)
                files.cut_torn_line(self.path / JOURNAL)
            self._written = True
            # A committed round's line waits for its evaluation. These entries mean that none will come.
            if (
                isinstance(item, Checkpoint)
                or (isinstance(item, Attachment) and item.ends_round)
                or (isinstance(item, Summary) and "status" in item.fields)
            ):
                self._journal(self._unjournalled)
            match item:
                case Checkpoint():
                    self._commit(item)
                    return
                case Attachment():
                    item.store(self.path)
                    return
                case Record():
                    self._journal(item)
                case Summary(fields):
                    self._note_clients(fields.get("clients", {}))
                    self.summary |= {key: value for key, value in fields.items() if key != "clients"}
            files.replace_file(self.path / SUMMARY, _as_json(self.summary))
            if isinstance(item, Summary) and item.durable:
                files.sync_folder(self.path)

    @property
    def exists(self) -> bool:
        return self._written

    def close(self, status: Ending, error: Error | None = None) -> None:
        try:
            if self._written:
                reason = {"reason": str(error)} if error else {}
                self.write(Summary({"status": status} | reason))
        except RunError:
            if not error:  # Otherwise the first error is the one to tell.
                raise
        finally:
            self.release()

    def release(self) -> None:
        if self._lock:
            self._lock.release()

    def _create(self) -> None:
        if self._named:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
        else:
            stem = time.strftime("%Y%m%d-%H%M%S")
            for number in itertools.count(1):
                with suppress(FileExistsError):
                    self.path = RUNS / (stem if number == 1 else f"{stem}-{number}")
                    self.path.mkdir(0o700, parents=True)
                    break
        self._acquire()
        self.check_free()
        for name in (REPORT, SUMMARY):  # those of a false start
            (self.path / name).unlink(missing_ok=True)
        os.close(files.open_private(self.path / JOURNAL, os.O_CREAT | os.O_WRONLY))

    def _acquire(self) -> None:
        lock = FileLock(self.path / LOCK, thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise RunError(f"another coordinator is writing to {self.path}") from None
        self._lock = lock

    def _commit(self, checkpoint: Checkpoint) -> None:
        record = for_journal(checkpoint.record)
        origin = Origin(self.summary["run"], sum(self._delays[: record.round - 1]))
        write_checkpoint(self.path, replace(checkpoint, record=record), origin)
        # A search ends by storing its winner under the last round, which has its line already.
        if record.round > self.summary["rounds"]:
            self._unjournalled = record
            self.held.hold(record.round, checkpoint.model)

    def _journal(self, record: Record | None) -> None:
        if not record:
            return
        if self._delays and record.round == self.summary["rounds"]:
            # Its line was written without an evaluation, when the run was stopped.
            files.cut_last_line(self.path / JOURNAL)
            self._delays.pop()
            self._unjournalled = record
        files.append_line(self.path / JOURNAL, for_journal(record).model_dump_json().encode())
        self._unjournalled = None
        self._delays.append(record.delay)
        self._summarise(record)

    def _summarise(self, record: Record) -> None:
        self.summary |= {"rounds": record.round, "total_delay": sum(self._delays), "metrics": record.metrics}
        if not record.trial:
            self._note_clients(record.clients)

    def _note_clients(self, clients: dict[str, dict[str, Any]]) -> None:
        """A client that misses an evaluation keeps the figures of its last one."""
        latest = self.summary.get("clients", {}) | {name: own for name, own in clients.items() if own}
        self.summary["clients"] = within(SUMMARY_CELLS, latest)


def _as_json(summary: dict[str, Any]) -> bytes:
    """Indented, unless that would give each cell of a large matrix a line."""
    compact = orjson.dumps(summary, option=orjson.OPT_APPEND_NEWLINE)
    if len(compact) > _MAX_INDENTED_BYTES:
        return compact
    return orjson.dumps(summary, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


@contextmanager
def _writing(path: Path, kind: type[Error]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise kind(f"cannot write to the run folder {path}: {error.strerror}") from error
