import logging
import signal
import threading

import numpy as np
import pytest

import sdflmq_pso as fl
from sdflmq_pso import report
from sdflmq_pso.api.functions import coordinate, run, start_coordinator, tune
from sdflmq_pso.api.resolve import resolve
from sdflmq_pso.api.results import load_run
from sdflmq_pso.api.simulation import simulate
from sdflmq_pso.placement import Strategy
from tests.api.clients import joined


class LastFirst(Strategy):
    def propose(self, context):
        return context.fill(reversed(context.eligible))


def count_up(name, step):
    step.model["w"] += 1
    step.submit(1)


def counter(name):
    return {"model": {"w": np.zeros(1)}}


def process_state():
    logs = [logging.getLogger(name) for name in (None, "sdflmq_pso")]
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return handlers, [(log.level, list(log.handlers)) for log in logs]


def test_run_works_inside_an_event_loop_and_leaves_the_process_alone(tmp_path):
    import asyncio

    heard, before = [], process_state()

    def on_round(record):
        assert threading.current_thread() is threading.main_thread()
        heard.append(record)

    async def notebook_cell():
        inside = process_state()
        result = run(clients=3, rounds=2, neurons=8, placement=LastFirst, out=tmp_path, on_round=on_round)
        assert process_state() == inside
        return result

    result = asyncio.run(notebook_cell())
    assert process_state() == before
    assert (result.status, result.best, result.rounds) == ("finished", None, heard)
    assert [record.parent["client-3"] for record in heard] == [None, None]
    assert result.metrics["accuracy"] == heard[1].metrics["accuracy"]
    assert result.weights()["layers.0.bias"].shape == (8,)
    assert result == load_run(str(tmp_path))
    assert (tmp_path / "report.html").is_file()


def test_a_client_starts_its_own_coordinator(broker, federation, tmp_path):
    with (
        start_coordinator(
            broker, federation=federation, min_clients=1, rounds=3, out=tmp_path
        ) as coordinator,
        fl.join(broker, federation=federation, name="only", **counter("only")) as member,
    ):
        for step in member.rounds():
            count_up("only", step)
    assert (coordinator.result(0).status, member.model["w"][0]) == ("finished", 3)


def test_an_error_in_the_block_stops_the_coordinator_resumably(broker, federation, tmp_path):
    def crash_in_round_two():
        with (
            fl.join(broker, federation=federation, name="only", **counter("only")) as member,
            start_coordinator(broker, federation=federation, min_clients=1, rounds=3, out=tmp_path),
        ):
            for step in member.rounds():
                with step:  # Outside a search this hides nothing.
                    step.model["w"] += 1 // (2 - step.round)
                    step.submit(1)

    with pytest.raises(ZeroDivisionError):
        crash_in_round_two()
    assert (load_run(tmp_path).status, (tmp_path / "report.html").is_file()) == ("stopped", True)
    with joined(broker, federation, ["only"], count_up, counter):
        assert coordinate(resume=True, out=tmp_path).weights()["w"] == 3


def test_a_background_coordinator_can_be_stopped_at_once(broker, federation, tmp_path):
    coordinator = start_coordinator(broker, federation=federation, min_clients=1, out=tmp_path)
    with pytest.raises(TimeoutError):
        coordinator.result(0)
    coordinator.stop()
    assert (coordinator.result(0).status, coordinator.result(0).rounds) == ("stopped", [])


def test_a_callback_that_raises_fails_the_run_and_it_is_still_drawn(broker, federation, tmp_path):
    with joined(broker, federation, "a", count_up, counter), pytest.raises(KeyError):
        coordinate(
            broker,
            federation=federation,
            min_clients=1,
            rounds=10**6,
            out=tmp_path,
            on_round=lambda record: record.metrics["absent"],
        )
    assert (load_run(tmp_path).status, (tmp_path / "report.html").is_file()) == ("failed", True)


def test_a_failure_to_draw_is_only_a_warning(broker, federation, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(report, "write_report", lambda folder: 1 / 0)
    with joined(broker, federation, "a", count_up, counter):
        result = coordinate(broker, federation=federation, min_clients=1, rounds=1, out=tmp_path)
    assert result.status == "finished"
    assert "could not draw the report: division by zero" in caplog.text


def test_simulate():
    heard = []
    learning, blind = simulate(on_round=heard.append), simulate("random")
    assert heard == learning.rounds
    assert len(heard) == 50
    assert learning.regret < blind.regret / 2
    assert simulate(LastFirst, rounds=1).rounds[0].tree.root == "client-0009"
    assert len(simulate(rounds=1, depth=2, width=3).rounds[0].tree.aggregators) == 4


@pytest.mark.parametrize(
    ("call", "settings", "message"),
    [
        (run, {"round": 3}, "'round' is not a known setting"),
        (run, {"particles": 3}, "'particles' is a setting of tune only"),
        (run, {"track": "wandb"}, "unknown tracker 'wandb'"),
        (run, {"placement": 3}, "placement"),
        (start_coordinator, {}, "needs --broker"),
        (tune, {"layers": "0:3"}, "cannot search layers: .*greater than or equal to 1"),
        (tune, {"neurons": "1.0:8.0"}, "cannot search neurons"),
        (tune, {"space": {"dropout": "0:0.5"}}, "cannot search dropout: unknown param"),
        (tune, {"params": {"layers": 1, "neurons": 2, "epochs": 1, "lr": 0.1}}, "nothing to search"),
        (tune, {"search": "bayes"}, "'pso', 'grid' or 'random'"),
        (tune, {"resume": True}, "no unfinished search"),
        (simulate, {"world": "flat"}, "unknown world 'flat'"),
        (simulate, {"nois": 1}, "'nois' is not a setting"),
    ],
)
def test_bad_settings_are_refused_before_anything_starts(tmp_path, monkeypatch, call, settings, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(fl.InputError, match=message):
        call(**settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "searched"),
    [
        ({}, "layers neurons epochs lr"),
        ({"search": "pso"}, "layers neurons epochs"),
        ({"space": {"lr": "0.1:1"}, "params": {"epochs": 2}}, "layers neurons lr"),
        ({"broker": "mqtt://127.0.0.1:1883", "layers": "1:2"}, "layers neurons epochs"),
        ({"broker": "mqtt://127.0.0.1:1883", "layers": "1:2", "space": {"lr": "0.1:1"}}, "lr layers"),
    ],
)
def test_what_is_searched(arguments, searched):
    assert list(resolve(None, arguments, local=False, tune=True).space) == searched.split()


def test_an_argument_beats_the_environment_and_that_beats_the_file(tmp_path, monkeypatch):
    config = tmp_path / "tune.toml"
    config.write_text(
        'particles = 2\niterations = 2\nlayers = "2:3"\n'
        "[space]\nlr = { low = 0.01, high = 1, log = true }\nmu = [0, 1]\nepochs = [1, 2]\n"
    )
    monkeypatch.setenv("SDFLMQ_PARTICLES", "3")
    monkeypatch.setenv("SDFLMQ_ITERATIONS", "3")
    settings = resolve(
        config, {"iterations": 4, "epochs": "7", "params": {"mu": 0.5}}, local=False, tune=True
    )
    assert (settings.particles, settings.iterations, settings.rounds, settings.params["mu"]) == (
        3,
        4,
        15,
        0.5,
    )
    assert settings.space == {
        "layers": {"low": 2, "high": 3, "step": None, "log": False},
        "neurons": {"low": 1, "high": 200, "step": None, "log": False},
        "epochs": [7],
        "lr": {"low": 0.01, "high": 1, "step": None, "log": True},
    }
