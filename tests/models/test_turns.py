"""Clients that share a process: each has its own random state, and one that blocks holds up no other."""

import queue
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from sdflmq_pso.runtime import turns

CLIENTS = 4


def draw(seed, block):
    with turns.taking_turns(seed):
        # No line ends between the blocking call and the draw.
        return [(block(), random.random(), np.random.random())[1:] for _ in range(5)]


def known_wait(barrier):
    with turns.waiting():
        barrier.wait(60)


def timeout_in_a_callee(_):
    with suppress(queue.Empty):
        queue.SimpleQueue().get(timeout=0.02)


def silent_socket(_):
    near, far = socket.socketpair()
    with near, far, suppress(TimeoutError):
        near.settimeout(0.02)
        near.recv(1)


@pytest.mark.parametrize(
    "block",
    [
        known_wait,
        lambda barrier: barrier.wait(60),
        lambda _: time.sleep(0.02),
        timeout_in_a_callee,
        silent_socket,
    ],
)
def test_each_draws_what_it_would_draw_alone(block):
    barrier = threading.Barrier(CLIENTS)
    with ThreadPoolExecutor(CLIENTS) as executor:
        together = list(executor.map(draw, range(CLIENTS), [lambda: block(barrier)] * CLIENTS))
    assert together == [draw(seed, int) for seed in range(CLIENTS)]
    assert len({own[0] for own in together}) == CLIENTS


def test_one_that_wakes_in_another_s_turn_does_not_run_a_single_instruction():
    asleep, wake, seen = threading.Event(), threading.Lock(), []
    wake.acquire()

    def sleeper():
        with turns.taking_turns(0):
            asleep.set()
            seen.append(wake.acquire())

    def worker():
        with turns.taking_turns(1):
            wake.release()
            until = time.thread_time() + 0.05
            with turns.keeping():
                while time.thread_time() < until:
                    pass
            seen.append("the other's turn is over")

    with ThreadPoolExecutor(2) as executor:
        executor.submit(sleeper)
        asleep.wait(60)
        executor.submit(worker)
    assert seen == ["the other's turn is over", True]


def test_one_that_polls_lets_the_one_that_it_waits_for_run():
    polling, flag = threading.Event(), []

    def poll():
        with turns.taking_turns():
            polling.set()
            for _ in range(30_000):
                if flag:
                    return True
                time.sleep(0.002)
            return False

    with ThreadPoolExecutor(1) as executor:
        polled = executor.submit(poll)
        polling.wait(60)
        with turns.taking_turns():
            flag.append(1)
    assert polled.result()
