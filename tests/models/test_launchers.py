"""The contract of the launcher, which processes and every executor pass."""

import math
import multiprocessing
import os
import queue
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from distributed import Client

import sdflmq_pso as fl
from sdflmq_pso.errors import InputError
from sdflmq_pso.simulation import pages
from sdflmq_pso.simulation.clients import ProcessLauncher
from sdflmq_pso.simulation.clients_executor import ExecutorLauncher
from sdflmq_pso.simulation.forking import Forked, can_fork
from sdflmq_pso.simulation.launcher import ClientError, LocalClient, Placing
from sdflmq_pso.simulation.shipping import TABLE_CLIENTS, Stored
from sdflmq_pso.tasks import ClientData

COUNT = 2


@pytest.fixture(scope="module")
def dask():
    with Client(n_workers=1, threads_per_worker=COUNT, dashboard_address="127.0.0.1:0") as client:
        yield client.get_executor()


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(COUNT, multiprocessing.get_context("spawn")) as executor:
        yield executor


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(COUNT) as executor:
        yield executor


@pytest.fixture(params=["processes", "threads", "pool", "dask"])
def launcher(request):
    if request.param == "processes":
        return ProcessLauncher
    return lambda function: ExecutorLauncher(request.getfixturevalue(request.param), function, 120)


@contextmanager
def launched(launcher, broker, federation, count=COUNT):
    ends = queue.SimpleQueue()
    placings = [Placing(index, count, ClientData(f"c{index}"), broker, federation) for index in range(count)]
    with launcher.launch(placings, lambda name, error: ends.put((name, error))) as let_leave:
        yield let_leave, lambda: ends.get(timeout=120)


def test_all_run_at_once_a_failure_is_told_at_once_and_the_rest_can_be_sent_away(
    launcher, broker, federation, tmp_path
):
    def client(site):
        if site.index == 0:
            while not (tmp_path / "joined").exists():
                time.sleep(0.05)
            return {}["no such key"]
        with site.join(model={"w": np.zeros(1)}) as member:
            (tmp_path / "joined").touch()
            steps = list(member.rounds())
        (tmp_path / "after").write_text(f"{site.name} {site.index}/{site.count} {steps}")
        return None

    with launched(launcher(client), broker, federation) as (let_leave, next_end):
        name, error = next_end()
        assert (name, type(error)) == ("c0", ClientError)
        assert str(error).startswith("c0 raised KeyError: 'no such key'\n")
        assert 'return {}["no such key"]' in str(error)
        let_leave()
        assert next_end() == ("c1", None)
    assert (tmp_path / "after").read_text() == "c1 1/2 []"


def test_an_executor_that_is_too_small_says_so_and_is_left_free(dask, threads, broker, federation, tmp_path):
    def client(site):
        (tmp_path / site.name).touch()

    with (
        pytest.raises(InputError, match="only 2 of the 3 workers"),
        launched(ExecutorLauncher(threads, client, workers=3), broker, federation, 3),
    ):
        pass
    with launched(ExecutorLauncher(dask, client, 2, workers=3), broker, federation, 3) as (_, next_end):
        assert all("of the 3 workers at once" in str(next_end()[1]) for _ in range(3))
    assert dask.submit(abs, -1).result(60) == 1
    assert not list(tmp_path.iterdir())


def test_a_process_that_dies_is_told(broker, federation):
    with launched(ProcessLauncher(lambda site: os._exit(7)), broker, federation, 1) as (_, next_end):
        assert str(next_end()[1]) == "the process of c0 ended with status 7"


def test_a_function_that_never_joins_is_told_so():
    error = LocalClient(Placing(0, 1, ClientData("c0"), "", ""), lambda site: None).run()
    assert isinstance(error, InputError)
    assert "site.join" in str(error)


def test_each_client_gets_its_own_copy_of_what_the_function_refers_to(tmp_path):
    small, large = np.zeros(3), np.zeros(100_000)

    def client(site):
        small[0] += 1
        large[0] += 1
        return small[0], large[0], large.flags.owndata

    stored = Stored.write(client, tmp_path / "function")
    assert [stored.load(index).function(None) for index in range(2)] == [(1, 1, False)] * 2
    lock = threading.Lock()
    with pytest.raises(InputError, match=r"cannot be sent.*lock"):
        Stored.write(lambda site: lock, tmp_path / "function")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells which pages were written")
def test_a_client_sheds_the_pages_that_it_has_read_and_keeps_those_that_it_has_written(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "_SPARE_BYTES", -math.inf)
    data = np.ones(2**20)
    stored = Stored.write(lambda site: data, tmp_path / "function")
    reader, writer = stored.load(0), stored.load(1)
    writer.function(None)[5] = 2
    assert reader.function(None).sum() == len(data)
    mapped = psutil.Process().memory_info().shared
    reader.pages.shed()
    writer.pages.shed()
    assert mapped - psutil.Process().memory_info().shared > data.nbytes / 2
    assert [own.function(None).sum() for own in (reader, writer)] == [len(data), len(data) + 1]


def test_a_class_s_methods_see_their_own_client_s_copies(tmp_path):
    calls = []

    class Counter:
        def count(self):
            calls.append(1)
            return len(calls)

    stored = Stored.write(lambda site: Counter().count(), tmp_path / "function")
    copies = [stored.load(index).function for index in range(2)]
    assert [copy(None) for copy in copies * 2] == [1, 1, 2, 2]
    assert not calls


def test_among_many_a_client_copies_only_its_own_entry_of_a_table(tmp_path):
    placings = [Placing(index, 0, ClientData(f"c{index}"), "", "") for index in range(TABLE_CLIENTS)]
    data, common = np.arange(100_000), []
    models = [{"w": np.full(2, index), "data": data} for index in range(TABLE_CLIENTS)]
    optimisers = {f"c{index}": (model["w"], common) for index, model in enumerate(models)}
    stored = Stored.write(lambda site: (models, optimisers, common), tmp_path / "function", placings)
    (mine, my_optimisers, my_common), (theirs, _, _) = (stored.load(index).function(None) for index in (3, 4))
    assert my_optimisers["c3"][0] is mine[3]["w"]
    assert my_optimisers["c3"][1] is my_common
    mine[3]["w"] += 1
    mine[3]["data"][0] = mine[4] = -1
    assert [(model["w"][0], model["data"][0]) for model in theirs] == [(i, 0) for i in range(TABLE_CLIENTS)]
    assert mine[5] is theirs[5]
    assert stored.path.stat().st_size < 2 * data.nbytes


@pytest.mark.parametrize("on_broker", [False, True])
@pytest.mark.parametrize("executor", ["pool", "dask"])
def test_an_executor_runs_more_clients_than_it_has_threads(
    request, executor, on_broker, broker, federation, tmp_path
):
    def client(site):
        with site.join(model=(model := {"w": np.zeros(1)})) as member:
            for step in member.rounds():
                model["w"] += site.index
                step.submit(1)

    way = {"broker": broker, "federation": federation} if on_broker else {}
    executor = request.getfixturevalue(executor)
    run = fl.run(
        client=client, clients=7, rounds=2, executor=executor, start_timeout=120, out=tmp_path, **way
    )
    assert run.weights()["w"] == pytest.approx([6])


@pytest.mark.skipif(not can_fork(), reason="workers are not forked here")
def test_a_forked_worker_has_its_own_place_in_an_open_file(tmp_path):
    (tmp_path / "data").write_bytes(b"abc")
    with (tmp_path / "data").open("rb", buffering=0) as file:
        file.read(1)
        child = Forked(lambda: os.write(1, file.read()))
        with child.stdout:
            assert (child.stdout.read(), file.read()) == (b"bc", b"bc")
        child.wait()
