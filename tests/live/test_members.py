"""Users' own loops under a service, on a real broker."""

from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pytest

import sdflmq_pso as fl
from sdflmq_pso.transport import connection
from tests.brokers.servers import background, plain, running, until
from tests.service.plant import Plant


@pytest.fixture
def plant(broker, federation, tmp_path):
    with closing(Plant(broker, federation, tmp_path)) as own:
        yield own


def add_one(step):
    step.model["w"] += 1
    step.submit(1)


def lower_is_better(model):
    return {"loss": fl.Mean(-model["w"].sum(), 1)}


@contextmanager
def joined(plant, name, train=add_one, also=None, **options):
    """Gives the list of what its `on_live` has got, as the version and the sum of the weights."""
    used = []

    def on_live(version, weights):
        if also:
            also(weights)
        used.append((version, weights["w"].sum()))

    def loop():
        for step in member.rounds():
            with step:
                train(step)

    options = {"model": {"w": np.zeros(1)}, "evaluate": lower_is_better, "on_live": on_live} | options
    member = fl.join(plant.broker, name=name, federation=plant.federation, **options)
    rounds = background(loop)
    try:
        yield used
        assert not rounds.done()
    finally:
        member.abandon()
        rounds.result(60)


def test_a_client_starts_from_its_state_without_a_broker_and_then_catches_up(plant, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.5)
    with ExitStack() as stack:
        server = stack.enter_context(running(plain(tmp_path)))
        plant.broker = server.url
        plant.serve("--min-clients", 1, "--wait", "0s")
        with joined(plant, "a", state=tmp_path / "a") as used:
            until(lambda: used == [(1, 2)])
        stack.enter_context(joined(plant, "b"))
        assert plant.train()["promoted"]
        server.kill()
        with joined(plant, "a", state=tmp_path / "a", patience=0.1) as used:
            assert used == [(1, 2)]
            with pytest.raises(fl.RunError, match="no broker"):
                fl.join(server.url, name="c", model={"w": np.zeros(1)}, state=tmp_path / "c")
            server.start()
            until(lambda: used == [(1, 2), (2, 4)])


def test_an_error_in_one_night_leaves_a_client_out_of_only_that_night(plant):
    faults = set()

    def fail(where):
        if where in faults:
            raise OSError("a secret of the plant")

    def train(step):
        fail("train")
        add_one(step)

    options = {
        "model": lambda config: fail("build") or {"w": np.zeros(2 if "shape" in faults else 1)},
        "evaluate": lambda model: fail("evaluate") or lower_is_better(model),
    }
    service = plant.serve("--min-clients", 2)
    with joined(plant, "a"), joined(plant, "b"), joined(plant, "c", train, **options) as used:
        until(lambda: used)
        for fault in ("build", "shape", "train", "evaluate", None):
            faults.clear()
            faults.add(fault)
            version = plant.train()
            contributors = fl.load_run(version["folder"]).rounds[-1].contributors
            assert ("c" in contributors, version["promoted"]) == (fault is None, True)
            until(lambda number=version["version"]: used[-1][0] == number)
    assert "c sits out this run: it raised OSError" in service.log
    assert "secret" not in service.log


def test_a_live_version_of_another_shape_is_scored_in_a_model_built_from_its_params(plant):
    service = plant.serve("--min-clients", 1, "--param", "size=3")
    with joined(plant, "a", model=lambda config: {"w": np.zeros(config["size"])}) as used:
        until(lambda: used == [(1, 6)])
        service.kill()
        plant.serve("--min-clients", 1, "--param", "size=2")
        second = plant.train()
    assert (second["score"], second["live_score"], second["promoted"]) == (-4, -6, False)


def test_on_live_may_load_into_the_model_that_is_being_trained(plant):
    model, during = {"w": np.zeros(1)}, []

    def train(step):
        if during and step.round == 1:
            plant.models("--rollback")
            until(lambda: others[-1] == (1, 2))
            during.append(used[-1])
        add_one(step)

    plant.serve("--min-clients", 2)
    with (
        joined(plant, "a", train, lambda weights: fl.load_into(model, weights), model=model) as used,
        joined(plant, "b") as others,
    ):
        plant.version(1)
        plant.train()
        until(lambda: used[-1:] == [(2, 4)])
        during.append("now")
        third = plant.train()
    assert during == ["now", (2, 4)], "on_live waits for the step to end"
    assert (third["score"], third["compared_with"], third["live_score"]) == (-6, 1, -2)
