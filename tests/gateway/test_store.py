import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from sdflmq_pso.errors import InputError
from sdflmq_pso.gateway import store as stores
from sdflmq_pso.gateway import writer as writers
from sdflmq_pso.gateway.store import FILE, Reading, Store
from sdflmq_pso.gateway.writer import Writer
from tests.brokers.servers import until
from tests.needs import ROOT


def readings(first, count, heard=0):
    return [
        Reading(id, f"t/{id % 50}", id, heard, None, False, {"x": "y" * 150})
        for id in range(first, first + count)
    ]


def fill(store):
    """The store ends with the newest readings and no hole, and has counted the others."""
    for first in range(1, 12_000, 400):
        store.add(readings(first, 400))
    ids = [reading.id for reading in store.newest(20_000)]
    assert 500 < len(ids) == store.count == 12_000 - store.dropped < 6000
    assert ids == list(range(12_001 - len(ids), 12_001))


def test_a_disk_that_is_nearly_full_drops_the_oldest(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6, total=10**10))
    with closing(Store(tmp_path)) as store:
        fill(store)
    assert caplog.text.count("is full") == 1


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a file's size")
def test_so_does_one_that_refuses_a_write(tmp_path):
    code = (
        "import pathlib, resource, sys; from tests.gateway.test_store import Store, fill;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (500_000,) * 2); fill(Store(pathlib.Path(sys.argv[1])))"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], cwd=ROOT, check=True)
    with closing(sqlite3.connect(tmp_path / FILE)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.fixture
def writing(tmp_path):
    with closing(Store(tmp_path)) as store:
        writer = Writer(store, 3600, 0, lambda: None)
        thread = threading.Thread(target=writer.run)
        thread.start()
        yield store, writer
        writer.close()
        thread.join()


def test_readings_expire_by_their_arrival_but_not_by_a_jump_of_the_clock(writing, monkeypatch):
    store, writer = writing
    now = time.time()
    for reading in readings(1, 4500, round((now - 3700) * 1e6)) + readings(4501, 2, round(now * 1e6)):
        writer.put(reading, 0)
    until(lambda: writer.count == 4502 and store.count == 2)
    monkeypatch.setattr(writers, "time", SimpleNamespace(time=lambda: now + 1e9, monotonic=time.monotonic))
    assert writer.horizon < now * 1e6


def test_what_cannot_be_written_waits_and_is_not_called_stored(writing):
    store, writer = writing
    store._rows("PRAGMA query_only = 1")
    writer.put(readings(1, 1, time.time_ns() // 1000)[0], 0)
    until(lambda: writer.failure)
    assert writer.stored == 0
    store._rows("PRAGMA query_only = 0")
    until(lambda: writer.stored == 1 and not writer.failure)
    assert store.count == 1


def test_a_folder_is_private_and_has_one_gateway(tmp_path):
    with closing(Store(tmp_path / "new")) as store:
        client_id, _ = store.session()
        with pytest.raises(InputError, match="another gateway is using"):
            Store(tmp_path / "new")
    with closing(Store(tmp_path / "new")) as store:
        assert store.session() == (client_id, [])
    assert sys.platform == "win32" or not (tmp_path / "new" / FILE).stat().st_mode & 0o077


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (f"PRAGMA user_version = {stores.FORMAT + 1}", "needs a later version"),
        ("CREATE TABLE orders (id)", "another program"),
        (None, "not a database"),
    ],
)
def test_a_file_that_is_not_ours_is_refused_and_left_alone(tmp_path, script, words):
    if script:
        with closing(sqlite3.connect(tmp_path / FILE)) as db:
            db.executescript(script)
    else:
        (tmp_path / FILE).write_text("some notes " * 100)
    before = (tmp_path / FILE).read_bytes()
    with pytest.raises(InputError, match=words):
        Store(tmp_path)
    assert (tmp_path / FILE).read_bytes() == before
