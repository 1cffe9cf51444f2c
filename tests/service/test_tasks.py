"""A service with a built-in task, whose clients' files grow and change."""

import csv
import threading
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue

import numpy as np
import pandas as pd
import pytest

import sdflmq_pso as fl
from sdflmq_pso.runtime.task_client import serve
from sdflmq_pso.settings.client import ClientSettings
from sdflmq_pso.tasks import ClientData
from tests.runs.commands import in_process

NAMES = ("north", "south")


def rows(name, count, *, gusts=False):
    """The first rows stay the same as the count grows, and later ones are windier."""
    random = np.random.default_rng(NAMES.index(name))
    wind, sun, gust = random.normal(size=(count, 3)).T + np.outer([1, 0, 0], np.arange(count) / 200)
    table = pd.DataFrame({"wind": wind, "sun": sun, "gust": gust, "power": 3 * wind + sun + 2 * gust})
    return table if gusts else table.drop(columns="gust")


def log(plant, count, **columns):
    for name in NAMES:
        rows(name, count, **columns).to_csv(plant.folder / f"{name}.csv", index=False)


@contextmanager
def joined(plant, name):
    """On a thread, so that torch is loaded only once."""
    settings = ClientSettings(broker=plant.broker, federation=plant.federation, name=name)
    data, members = ClientData(name, plant.folder / f"{name}.csv"), SimpleQueue()
    thread = threading.Thread(
        target=serve, args=(settings, data), kwargs={"on_join": members.put}, daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        members.get(timeout=60).abandon()
        thread.join(60)


def test_a_version_is_whole_and_a_new_column_trains_afresh(plant):
    def agreed(version):
        return fl.load_run(version["folder"]).summary["agreed"]

    log(plant, 400)
    plant.serve("--task", "csv", "--param", "target=power", "--param", "lr=0.02", "--min-clients", 2)
    with ExitStack() as stack:
        for name in NAMES:
            stack.enter_context(joined(plant, name))
        first = plant.version(1)
        assert (first["promoted"], first["metric"]) == (True, "error")
        log(plant, 800)
        second = plant.train()
        assert (second["started_from"], second["compared_with"]) == (1, 1)
        assert agreed(second)["features"] == agreed(first)["features"]
        log(plant, 800, gusts=True)
        third = plant.train()
    assert (third["started_from"], third["promoted"]) == (None, True)
    assert third["score"] < third["live_score"]

    new = rows("north", 50, gusts=True)
    new.to_csv(file := plant.folder / "new.csv", index=False)
    answers = fl.load_run(plant.out).predict(new).iloc[:, -1]
    assert np.abs(answers - new["power"]).mean() < 1
    printed = list(csv.reader(in_process("predict", plant.out, file).splitlines()))[1:]
    assert [float(row[-1]) for row in printed] == pytest.approx(list(answers), abs=1e-3)
    assert "gust" in in_process("export", plant.out, "--onnx", plant.folder / "live.onnx")
    plant.models("--promote", 1)
    assert "gust" not in in_process("export", plant.out, "--onnx", plant.folder / "first.onnx")
