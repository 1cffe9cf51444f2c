"""Built-in tasks under a round budget, on a clock that moves by a second whenever it is read."""

import itertools
import math
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from sdflmq_pso.protocol.messages import Job
from sdflmq_pso.runtime import task_client
from sdflmq_pso.runtime.step import Step
from sdflmq_pso.tasks import ClientData
from sdflmq_pso.tasks.learners import local_training
from sdflmq_pso.tasks.learners.numpy_learner import NumpyLearner
from tests.tasks.fedavg import Federation
from tests.tasks.test_interface import same


@pytest.fixture
def clock(monkeypatch):
    ticks = itertools.count(1)
    fake = SimpleNamespace(monotonic=lambda: next(ticks))
    for module in (local_training, task_client):
        monkeypatch.setattr(module, "time", fake)
    return fake.monotonic


def learner(name, steps):
    task = name.removesuffix(" in NumPy")
    federation = Federation(task, clients=1, neurons=8, batch_size=4, steps=steps)
    (built,) = federation.learners
    if task == name:
        return built
    return NumpyLearner(built.name, built.data, 10, built.params, 0)


@pytest.mark.parametrize("name", ["csv", "maintenance", "mlp", "mlp in NumPy", "traffic"])
def test_a_deadline_cuts_the_usual_round_short(clock, name):
    hurried, short = learner(name, 5), learner(name, 3)
    assert hurried.train_until(1, clock() + 3) == (*short.train(1), 3)
    assert same(hurried, short)
    assert [hurried.train_until(2, deadline).steps for deadline in (-math.inf, clock() + 99)] == [1, 5]


def submitted(host, deadline):
    """The steps that a task's client reports for one round."""
    sent = []
    step = Step(1, None, {}, lambda *update: sent.append(update), lambda error: False, deadline=deadline)
    task_client.train(SimpleNamespace(rounds=lambda: [step]), host)
    ((*_, steps),) = sent
    return steps


@pytest.fixture
def host():
    host, agreed = task_client.TaskHost(ClientData("a")), Federation("mlp", clients=1, neurons=8).agreed
    params = {"neurons": 8, "batch_size": 4, "steps": 9}
    host.build(Job(run="r", epoch=0, session="c", number=1, task="mlp", params=params, seed=0, agreed=agreed))
    return host


def test_the_wait_for_other_clients_of_the_process_is_not_charged(host, clock, monkeypatch):
    @contextmanager
    def busy():
        for _ in range(50):
            clock()
        yield

    alone = submitted(host, clock() + 4)
    monkeypatch.setattr(task_client, "_COMPUTING", busy())
    assert submitted(host, clock() + 4) == alone == 3


def test_a_learner_of_the_first_release_trains_in_full_and_reports_no_steps(host):
    assert submitted(host, -math.inf) == 1
    host._learner = SimpleNamespace(train=lambda round: (7, {}))
    assert submitted(host, -math.inf) is None
