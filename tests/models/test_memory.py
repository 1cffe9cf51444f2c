"""A run whose messages pass in memory: the model of a run on a broker, and the same bits on any workers."""

import logging
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest

import sdflmq_pso as fl
from sdflmq_pso.api import local
from sdflmq_pso.client.machine import Client
from sdflmq_pso.placement import Strategy
from sdflmq_pso.simulation import clients


def noisy(site):
    """It seeds nothing, draws from the global generators, and takes a time that follows from chance alone."""
    model = {"w": np.random.standard_normal((300, 200)).astype("f4"), "b": np.zeros(3)}
    with site.join(
        model=model, evaluate=lambda model: {"size": model["b"].sum() * random.random()}
    ) as member:
        for step in member.rounds():
            time.sleep(random.SystemRandom().random() / 50)
            for values in model.values():
                values += np.random.standard_normal(values.shape)
            step.submit(1 + site.index, {"loss": random.random()})


@pytest.fixture
def run(tmp_path):
    numbers = count()

    def run(client=noisy, **settings):
        settings = {"clients": 9, "rounds": 3, "quiet": True} | settings
        return fl.run(client=client, out=tmp_path / f"run{next(numbers)}", **settings)

    return run


def bits(run):
    figures = [(record.metrics, record.parent) for record in run.rounds]
    return {name: values.tobytes() for name, values in run.weights().items()}, figures


@pytest.mark.parametrize(
    "settings", [{}, {"fraction": 0.6, "codec": "int8"}, {"train_timeout": 200, "roots": 3}]
)
def test_a_seed_gives_the_same_bits_on_any_workers(run, settings):
    first = bits(run(workers=1, **settings))
    assert bits(run(workers=4, **settings)) == first
    with ThreadPoolExecutor(2) as executor:
        assert bits(run(executor=executor, **settings)) == first


def test_another_seed_gives_another_model_and_a_spawned_worker_the_same(run, monkeypatch):
    first = bits(run(rounds=1))
    assert bits(run(rounds=1, seed=1))[0] != first[0]
    monkeypatch.setattr(clients, "can_fork", bool)
    assert bits(run(rounds=1, workers=1)) == first


@pytest.mark.parametrize("settings", [{"fraction": 0.6}, {"mask": True}, {"codec": "json", "clip": 1}])
def test_memory_and_a_broker_give_the_same_model(run, broker, federation, settings):
    memory, real = (
        run(clients=5, rounds=2, workers=2, **settings, **way)
        for way in ({}, {"broker": broker, "federation": federation})
    )
    for name, values in memory.weights().items():
        np.testing.assert_allclose(values, real.weights()[name], rtol=0, atol=1e-5)
    assert [own.contributors for own in memory.rounds] == [own.contributors for own in real.rounds]
    assert memory.metrics == pytest.approx(real.metrics, abs=1e-4)


def test_a_lossy_codec_rounds_as_on_a_broker(run, broker, federation):
    star = {"clients": 2, "rounds": 1, "placement": "fixed", "tree": {"client-2": "client-1"}, "workers": 1}
    exact, memory, real = (
        run(**star, **settings).weights()["w"]
        for settings in ({}, {"codec": "int8"}, {"codec": "int8", "broker": broker, "federation": federation})
    )
    assert 1e-3 < np.abs(memory - exact).max() < 0.1
    np.testing.assert_allclose(memory, real, rtol=0, atol=1e-5)


class Listening(Strategy):
    def propose(self, context):
        return context.fill(context.eligible)

    def learn(self, outcome):
        assert outcome.delay > 0


@pytest.mark.parametrize(
    ("settings", "starts"),
    [
        ({}, False),
        ({"placement": "random", "codec": "fp16", "grace": 5}, False),
        ({"emulate_slow": {"client-1": 2}}, True),
        ({"engine": "amqtt"}, True),
        ({"placement": Listening}, True),
    ],
)
def test_a_broker_is_started_only_for_a_setting_that_needs_one(run, monkeypatch, settings, starts):
    def refuse(engine):
        raise fl.RunError("a broker was wanted")

    monkeypatch.setattr(local, "local_broker", refuse)
    if starts:
        with pytest.raises(fl.RunError, match="a broker was wanted"):
            run(clients=2, rounds=1, **settings)
    else:
        assert run(clients=2, rounds=1, **settings).status == "finished"


def test_a_client_that_is_not_drawn_handles_nothing(run, monkeypatch):
    handled, handle, rounds = [], Client.handle, []

    def note(self, event, now):
        handled.append(self.name)
        return handle(self, event, now)

    def client(site):
        with site.join(model={"w": np.zeros(1)}) as member:
            for step in member.rounds():
                step.submit(1)

    monkeypatch.setattr(Client, "handle", note)
    done = run(client, clients=100, fraction=0.05, rounds=6, configure=lambda _: rounds.append(len(handled)))
    drawn = {name for record in done.rounds for name in record.contributors}
    assert set(done.rounds[3].contributors) <= set(handled[rounds[1] : rounds[-1]]) <= drawn


@pytest.mark.parametrize("settings", [{"grace": 0.2}, {"round_timeout": 3}])
def test_a_sleeper_makes_no_other_late(run, caplog, settings):
    def client(site):
        with site.join(model={"w": np.zeros(1)}) as member:
            for step in member.rounds():
                if site.index == 0:
                    time.sleep(4)
                step.submit(1)

    caplog.set_level(logging.ERROR)
    done = run(client, clients=3, rounds=1, workers=1, roots=3, **settings)
    assert done.rounds[0].contributors == ["client-2", "client-3"]


def test_clients_share_as_many_processes_as_there_are_workers(run):
    def client(site):
        with site.join(model={"w": np.zeros(1)}, evaluate=lambda _: {"process": os.getpid()}) as member:
            for step in member.rounds():
                step.submit(1)

    processes = {own["process"] for own in run(client, workers=3, rounds=1).clients.values()}
    assert len(processes - {os.getpid()}) == 3


def test_a_worker_that_dies_in_a_round_ends_the_run(run):
    def client(site):
        with site.join(model={"w": np.zeros(1)}) as member:
            for step in member.rounds():
                step.submit(os._exit(7) if site.index == 1 and step.round == 2 else 1)

    with pytest.raises(fl.RunError, match="ended with status 7"):
        run(client, workers=2)
