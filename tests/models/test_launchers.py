"""The contract of the launcher, which processes and every executor pass."""

import multiprocessing
import os
import queue
import random
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from distributed import Client

from sdflmq_pso.errors import InputError
from sdflmq_pso.runtime import turns
from sdflmq_pso.simulation.clients import ProcessLauncher
from sdflmq_pso.simulation.clients_executor import ExecutorLauncher
from sdflmq_pso.simulation.launcher import ClientError, LocalClient, Placing
from sdflmq_pso.simulation.shipping import Stored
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
        pytest.raises(InputError, match="only 2 of the 3 clients"),
        launched(ExecutorLauncher(threads, client), broker, federation, 3),
    ):
        pass
    with launched(ExecutorLauncher(dask, client, 2), broker, federation, 3) as (_, next_end):
        assert all("of the 3 clients at once" in str(next_end()[1]) for _ in range(3))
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
    assert [stored(None), stored(None)] == [(1, 1, False)] * 2
    lock = threading.Lock()
    with pytest.raises(InputError, match=r"cannot be sent.*lock"):
        Stored.write(lambda site: lock, tmp_path / "function")


def test_clients_in_one_process_keep_their_own_random_state():
    def draw(seed, meet):
        with turns.taking_turns():
            random.seed(seed)
            np.random.seed(seed)
            drawn = []
            for _ in range(3):
                with turns.waiting():
                    meet()
                drawn.append((random.random(), np.random.random()))
            return drawn

    barrier = threading.Barrier(4)
    with ThreadPoolExecutor(4) as executor:
        together = list(executor.map(draw, range(4), [barrier.wait] * 4))
    assert together == [draw(seed, int) for seed in range(4)]


def test_a_client_that_waits_for_another_loses_its_turn():
    def meet(barrier):
        with turns.taking_turns():
            return barrier.wait(60)

    with ThreadPoolExecutor(3) as executor:
        assert sorted(executor.map(meet, [threading.Barrier(3)] * 3)) == [0, 1, 2]
