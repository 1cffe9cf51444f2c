"""Writes a run folder, so that a crash at any point loses no committed round."""

import itertools
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import orjson
import safetensors.numpy
from filelock import FileLock, Timeout

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.protocol.messages import Ending
from sdflmq_pso.store import files
from sdflmq_pso.store.reading import (
    FORMAT,
    JOURNAL,
    MODEL,
    SUMMARY,
    checkpoint_name,
    read_checkpoint,
    read_rounds,
    read_summary,
)
from sdflmq_pso.store.records import Attachment, Checkpoint, Entry, Record, Summary

RUNS = Path("runs")
_LOCK = ".lock"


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
        self._named = out is not None
        self._lock: FileLock | None = None
        self._written = False
        # A round that is committed, but whose line waits for its evaluation.
        self._unjournalled: Record | None = None

    def check_free(self) -> None:
        with _writing(self.path, InputError):
            if self._named and self.path.exists() and any(p.name != _LOCK for p in self.path.iterdir()):
                raise InputError(f"{self.path} is not empty: choose another --out, or --resume the run in it")
            home = next(path for path in (self.path, *self.path.absolute().parents) if path.exists())
            if not (home.is_dir() and os.access(home, os.W_OK)):
                raise InputError(f"cannot make a run folder in {home}: it is not a writable folder")

    def reopen(self) -> Checkpoint | None:
        """Take over the run in this folder, as its next epoch."""
        try:
            return self._take_over()
        except Error:
            self.release()
            raise

    def _take_over(self) -> Checkpoint | None:
        with _writing(self.path, InputError):
            self._acquire()
            earlier, records = read_summary(self.path), read_rounds(self.path)
            saved = read_checkpoint(self.path)
            committed = saved.record.round if saved else 0
            if len(records) not in (committed - 1, committed):
                raise InputError(
                    f"{self.path} lists {len(records)} rounds, but its model is of round {committed}"
                )
            files.cut_torn_line(self.path / JOURNAL)
        self.summary = earlier | {
            "status": "running",
            "epoch": earlier["epoch"] + 1,
            "settings": self.summary["settings"],
            "rounds": len(records),
            "total_delay": sum(record.delay for record in records),
        }
        self.summary.pop("reason", None)
        self._unjournalled = saved.record if saved and len(records) < committed else None
        return saved

    def write(self, item: Entry) -> None:
        with _writing(self.path, RunError):
            if not self._lock:
                self._create()
            self._written = True
            if not isinstance(item, Record):
                self._journal(self._unjournalled)
            match item:
                case Checkpoint():
                    self._commit(item)
                    return
                case Record():
                    self._journal(item)
                case Attachment():
                    item.store(self.path)
                    return
                case Summary():
                    self.summary |= item.fields
            files.replace_file(
                self.path / SUMMARY, orjson.dumps(self.summary, option=orjson.OPT_INDENT_2) + b"\n"
            )

    @property
    def exists(self) -> bool:
        return self._written

    def close(self, status: Ending, error: Error | None = None) -> None:
        try:
            if self._written:
                self.write(Summary({"status": status} | ({"reason": str(error)} if error else {})))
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
            self.path.mkdir(parents=True, exist_ok=True)
        else:
            stem = time.strftime("%Y%m%d-%H%M%S")
            for number in itertools.count(1):
                with suppress(FileExistsError):
                    self.path = RUNS / (stem if number == 1 else f"{stem}-{number}")
                    self.path.mkdir(parents=True)
                    break
        self._acquire()
        self.check_free()
        (self.path / JOURNAL).touch()

    def _acquire(self) -> None:
        lock = FileLock(self.path / _LOCK, thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise RunError(f"another coordinator is writing to {self.path}") from None
        self._lock = lock

    def _commit(self, checkpoint: Checkpoint) -> None:
        """The model's rename is the commit."""
        record = checkpoint.record
        saved = {"record": record.model_dump_json(), "state": orjson.dumps(checkpoint.state).decode()}
        own = self.path / checkpoint_name(record.round)
        files.replace_file(own, safetensors.numpy.save(checkpoint.arrays, saved))
        files.replace_file(
            self.path / MODEL, safetensors.numpy.save(checkpoint.model.arrays(), {"round": str(record.round)})
        )
        # A search ends by storing its winner under the last round, which has its line already.
        self._unjournalled = record if record.round > self.summary["rounds"] else None
        files.sync_folder(self.path)
        files.keep_only(self.path, checkpoint_name("*"), own.name)

    def _journal(self, record: Record | None) -> None:
        if record:
            files.append_line(self.path / JOURNAL, record.model_dump_json().encode())
            self._unjournalled = None
            self.summary["rounds"] = record.round
            self.summary["total_delay"] += record.delay
            self.summary["metrics"] = record.metrics


@contextmanager
def _writing(path: Path, kind: type[Error]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise kind(f"cannot write to the run folder {path}: {error.strerror}") from error
