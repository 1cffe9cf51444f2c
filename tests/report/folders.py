"""Run folders of any size, written by the real store from simulated rounds."""

import json

import numpy as np

from sdflmq_pso.errors import RunError
from sdflmq_pso.placement import create_strategy
from sdflmq_pso.placement.simulator import Scenario, simulate
from sdflmq_pso.store.folder import RunFolder
from sdflmq_pso.store.records import Checkpoint, Record, Summary
from sdflmq_pso.tensors.weights import Weights


def record(number, parent, delay=1.0, **fields):
    plain = {"contributors": list(parent), "examples": 10, "attempts": 1, "metrics": {"loss": 1 / number}}
    return Record(round=number, delay=delay, parent=parent, **plain | fields)


def write_run(path, records, beliefs=None, status="finished", reason=None, **settings):
    folder = RunFolder(path, {"task": None, "settings": {"placement": "pso"} | settings})
    folder.write(Summary({}))
    for one in records:
        if one is records[-1]:
            model = Weights.of({"w": np.zeros(2, np.float32)})
            folder.write(Checkpoint(model, one, {"beliefs": beliefs or {}}, {}))
        folder.write(one)
    folder.close(status, RunError(reason) if reason else None)
    return path


def simulated_run(path, clients, rounds, placement="pso"):
    strategy = create_strategy(placement, rounds=rounds)
    told, tell = [], strategy.tell
    strategy.tell = lambda tree, delay, notices: (told.append(notices), tell(tree, delay, notices))
    played = simulate(strategy, Scenario(clients=clients, rounds=rounds))
    records = [record(n, one.tree.parent, one.delay, notices=told[-1]) for n, one in enumerate(played, 1)]
    return write_run(path, records, strategy.beliefs(), placement=placement)


def write_search(path, trials, best=None):
    space = {"neurons": {"low": 1, "high": 200}}
    write_run(path, [record(one.trial, {"a": None}, trial=one.trial) for one in trials], space=space)
    (path / "trials.jsonl").write_text("".join(f"{one.model_dump_json()}\n" for one in trials))
    summary = json.loads((path / "summary.json").read_text()) | {
        "trials": len(trials),
        "best": best and trials[best - 1].model_dump(include={"trial", "config", "score", "rounds"}),
        "objective": best and {"metric": "loss", "direction": "min"},
    }
    (path / "summary.json").write_text(json.dumps(summary))
    return path
