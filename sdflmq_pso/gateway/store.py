"""The readings that a gateway has kept: one SQLite file in its state folder."""

import logging
import os
import secrets
import shutil
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import orjson
from filelock import FileLock, Timeout

from sdflmq_pso.errors import InputError, RunError
from sdflmq_pso.gateway.payloads import Fields
from sdflmq_pso.store.files import open_private

log = logging.getLogger(__name__)

FILE, FORMAT = "readings.sqlite", 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE session (client_id TEXT NOT NULL, filters TEXT NOT NULL);
CREATE TABLE readings (
    id INTEGER PRIMARY KEY,
    topic TEXT NOT NULL,
    time INTEGER NOT NULL,
    heard INTEGER NOT NULL,
    packet INTEGER,
    alarm INTEGER NOT NULL DEFAULT 0,
    content TEXT NOT NULL
);
CREATE INDEX by_topic ON readings (topic);
CREATE INDEX by_age ON readings (heard);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_COLUMNS = "id, topic, time, heard, packet, alarm, content"
NEWEST = 2**62
# Python gives up the interpreter for each statement, and gets it back slowly during training. So one
# statement has many rows, up to the 999 values that any SQLite takes.
_ROWS_IN_AN_INSERT = 140
# A reader or a deletion holds the file for no more rows at a time.
_CHUNK = 2000
_PAGE_BYTES = 4096
# Left free on the disk, for the journal and for the next live version.
_RESERVE_BYTES, _LEAST_PAGES, _MOST_PAGES = 64 * 2**20, 256, 2**30 - 1


class Reading(NamedTuple):
    """`id` rises with each arrival. `heard` is this machine's time of arrival, and `packet` MQTT's number."""

    id: int
    topic: str
    time: int
    heard: int
    packet: int | None
    alarm: bool
    content: Fields | float


class Store:
    """Any thread may call it.

    It uses a rollback journal that stays in place. On a full disk a write-ahead log can neither be emptied
    nor take the deletion that would make room.
    """

    def __init__(self, folder: Path) -> None:
        self.path, self._lock = folder / FILE, threading.Lock()
        # Since the start: the readings that were deleted to make room.
        self.dropped = 0
        with ExitStack() as held:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                held.enter_context(FileLock(folder / "readings.lock", timeout=0, thread_local=False))
                os.close(open_private(self.path, os.O_CREAT | os.O_RDWR))
                self._db = sqlite3.connect(self.path, check_same_thread=False)
                held.callback(self._db.close)
                self._prepare()
            except Timeout:
                raise InputError(f"another gateway is using {folder}: give each its own --state") from None
            except OSError as error:
                raise InputError(f"cannot keep readings in {folder}: {error.strerror}") from error
            except sqlite3.Error as error:
                raise InputError(f"cannot open {self.path}: {error}") from error
            self._held = held.pop_all()

    def _prepare(self) -> None:
        found = self._db.execute("PRAGMA user_version").fetchone()[0]
        if found > FORMAT:
            raise InputError(f"{self.path} has format {found}, which needs a later version of sdflmq-pso")
        if not found and self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise InputError(f"{self.path} is the database of another program: name another --state")
        self._db.executescript(
            f"PRAGMA page_size = {_PAGE_BYTES}; PRAGMA journal_mode = PERSIST; PRAGMA synchronous = FULL;"
            f"PRAGMA secure_delete = FAST; PRAGMA cache_size = -16000; {'' if found else _SCHEMA}"
        )
        self.count: int = self._db.execute("SELECT count(*) FROM readings").fetchone()[0]

    def close(self) -> None:
        with self._lock:
            self._held.close()

    def session(self) -> tuple[str, list[str]]:
        """The client id of this store's MQTT session, and the filters that the broker may hold for it."""
        if not (found := self._rows("SELECT client_id, filters FROM session")):
            with self._writing() as db:
                db.execute("INSERT INTO session VALUES (?, '[]')", [f"sdflmq{secrets.token_hex(8)}"])
            return self.session()
        return found[0][0], orjson.loads(found[0][1])

    def set_filters(self, filters: Sequence[str]) -> None:
        text = orjson.dumps(filters).decode()
        with self._writing() as db:
            db.execute("UPDATE session SET filters = ?1 WHERE filters != ?1", [text])

    def topics(self) -> Iterator[str]:
        topic = ""
        while topic := self._rows("SELECT min(topic) FROM readings WHERE topic > ?", topic)[0][0]:
            yield topic

    def newest(self, count: int) -> list[Reading]:
        """Of all topics, oldest first."""
        return self._readings("ORDER BY id DESC LIMIT ?", count)[::-1]

    def latest(self, topic: str, count: int, before: int = NEWEST) -> list[Reading]:
        """The topic's last readings with an id under `before`, oldest first."""
        found: list[Reading] = []
        while (wanted := min(count - len(found), _CHUNK)) > 0:
            chunk = self._readings(
                "WHERE topic = ? AND id < ? ORDER BY id DESC LIMIT ?", topic, before, wanted
            )
            found += chunk
            if len(chunk) < wanted:
                break
            before = chunk[-1].id
        return found[::-1]

    def beside(self, topic: str, ids: Sequence[int], *, after: bool = False) -> list[tuple[int, Any] | None]:
        """For each id, the time and content of the topic's last reading up to it, or its first after it."""
        nearest = "id > own.value ORDER BY id" if after else "id <= own.value ORDER BY id DESC"
        query = (
            "SELECT time, content FROM json_each(?) AS own LEFT JOIN readings ON readings.id = "
            f"(SELECT id FROM readings WHERE topic = ? AND {nearest} LIMIT 1) ORDER BY own.key"
        )
        chunks = (orjson.dumps(ids[at : at + _CHUNK]).decode() for at in range(0, len(ids), _CHUNK))
        rows = chain.from_iterable(self._rows(query, chunk, topic) for chunk in chunks)
        return [None if time is None else (time, orjson.loads(content)) for time, content in rows]

    def add(self, readings: Sequence[Reading], alarms: Sequence[int] = ()) -> None:
        """Return once all are on disk, with the `alarms` marked. The oldest readings make room if need be.

        After a `RunError` the same call may be repeated.
        """
        rows = [(*own[:-1], orjson.dumps(own.content).decode()) for own in readings]
        pages = 16 + sum(2 * len(row[1]) + len(row[-1]) + 60 for row in rows) // (_PAGE_BYTES // 2)
        while True:
            try:
                return self._insert(rows, alarms)
            except NoRoomError:
                if self._rows("PRAGMA freelist_count")[0][0] < pages and self._drop_oldest(len(rows)):
                    continue
                if len(readings) < 2:
                    raise
            # Not the file but the journal lacks room, and that grows with the batch.
            self.add(readings[: len(readings) // 2])
            return self.add(readings[len(readings) // 2 :], alarms)

    def expire(self, before: int) -> bool:
        """Delete some of the readings that were heard before this time, and say whether more may be left."""
        return self._delete("WHERE heard < ? ORDER BY heard", _CHUNK, before) == _CHUNK

    def _insert(self, rows: list[tuple[Any, ...]], alarms: Sequence[int]) -> None:
        added = 0
        with self._writing() as db:
            disk = shutil.disk_usage(self.path.parent)
            short = disk.free < min(_RESERVE_BYTES, disk.total // 10)
            # SQLite takes a limit under the file's size as that size.
            db.execute(f"PRAGMA max_page_count = {_LEAST_PAGES if short else _MOST_PAGES}").fetchone()
            for at in range(0, len(rows), _ROWS_IN_AN_INSERT):
                some = rows[at : at + _ROWS_IN_AN_INSERT]
                values = ",".join(["(?,?,?,?,?,?,?)"] * len(some))
                insert = f"INSERT OR IGNORE INTO readings ({_COLUMNS}) VALUES {values}"
                added += db.execute(insert, list(chain.from_iterable(some))).rowcount
            if alarms:
                marked = "UPDATE readings SET alarm = 1 WHERE id IN (SELECT value FROM json_each(?))"
                db.execute(marked, [orjson.dumps(alarms).decode()])
        self.count += added

    def _drop_oldest(self, least: int) -> bool:
        dropped = self._delete("ORDER BY id", min(_CHUNK, max(least, self.count // 100, 1)))
        if dropped and not self.dropped:
            log.warning(
                "the disk of %s is full, so the oldest readings now make room for new ones", self.path
            )
        self.dropped += dropped
        return dropped > 0

    def _delete(self, choice: str, most: int, *values: int) -> int:
        query = f"DELETE FROM readings WHERE id IN (SELECT id FROM readings {choice} LIMIT ?)"
        try:
            with self._writing() as db:
                deleted = db.execute(query, [*values, most]).rowcount
        except NoRoomError:
            if most < 2:
                raise
            return self._delete(choice, most // 2, *values)
        self.count -= deleted
        return deleted

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._db:
                yield self._db
        except (sqlite3.Error, OSError) as error:
            # A quota, or a limit on a file's size, shows as a failed write.
            full = getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_WRITE")
            raise (NoRoomError if full else RunError)(f"cannot write {self.path}: {error}") from error

    def _rows(self, query: str, *values: Any) -> list[Any]:
        try:
            with self._lock:
                return self._db.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise RunError(f"cannot read {self.path}: {error}") from error

    def _readings(self, choice: str, *values: Any) -> list[Reading]:
        rows = self._rows(f"SELECT {_COLUMNS} FROM readings {choice}", *values)
        return [
            Reading(id, topic, time, heard, packet, bool(alarm), orjson.loads(content))
            for id, topic, time, heard, packet, alarm, content in rows
        ]


class NoRoomError(RunError):
    pass
