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


def write_run(path, records, beliefs=None, status="finished", reason=None, summary=None, **settings):
    folder = RunFolder(path, {"task": None, "settings": {"placement": "pso"} | settings})
    folder.write(Summary({}))
    for one in records:
        if one is records[-1]:
            model = Weights.of({"w": np.zeros(2, np.float32)})
            folder.write(
                Checkpoint(
                    model, one, {"agreed": {}, "synced": [], "strategy": {}, "beliefs": beliefs or {}}, {}
                )
            )
        folder.write(one)
    folder.write(Summary({"clients": records[-1].clients if records else {}} | (summary or {})))
    folder.close(status, RunError(reason) if reason else None)
    return path


def simulated_run(path, clients, rounds, placement="pso"):
    strategy = create_strategy(placement, rounds=rounds)
    told, tell = [], strategy.tell
    strategy.tell = lambda *timings, **more: (told.append(timings[2]), tell(*timings, **more))
    played = simulate(strategy, Scenario(clients=clients, rounds=rounds))
    records = [record(n, one.tree.parent, one.delay, notices=told[-1]) for n, one in enumerate(played, 1)]
    return write_run(path, records, strategy.beliefs(), placement=placement)


def sited_run(path, sizes, loners=1, rounds=3):
    """A star at each site, whose first client is its root. Every update and model is 1 MB."""
    sites = {f"{site}-{i}": site for site, count in sizes.items() for i in range(count)}
    parent = {name: None if name.endswith("-0") else f"{site}-0" for name, site in sites.items()}
    parent |= {f"loner-{i}": None for i in range(loners)}
    arrivals = {
        name: (2 if above is None else 1) + i / len(parent) for i, (name, above) in enumerate(parent.items())
    }
    fields = {
        "sites": sites,
        "arrivals": arrivals,
        "bytes": {
            name: {"up": 10**6, "down": 10**6 * (1 + list(parent.values()).count(name))} for name in parent
        },
        "site_bytes": {site: {"up": 10**6, "down": 10**6 * (1 + i)} for i, site in enumerate(sizes)},
    }
    return write_run(
        path, [record(n, parent, max(arrivals.values()), **fields) for n in range(1, rounds + 1)]
    )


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
