"""The generated inputs. Each is made when a row first asks for it, outside any timing."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import wraps
from pathlib import Path

import numpy as np
import pandas as pd

import sdflmq_pso as fl
from benchmarks.corners import own
from sdflmq_pso.brokers.local import free_port
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.messages import Status
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.store.catalog import Catalog, Version
from sdflmq_pso.store.checkpoints import Origin, read_pair, write_checkpoint
from sdflmq_pso.store.live_version import LiveVersion
from sdflmq_pso.tasks.agreement import Agreement
from sdflmq_pso.tasks.saved import load_model

MLP = {"task": "mlp", "neurons": 32, "layers": 1}
FORECAST = {"target": "power", "time": "time", "client": "machine"}
ANOMALY = {"kind": "anomaly", "time": "time", "client": "machine"}
MACHINES = 4


def kept(suffix=""):
    """The method writes to the path that it is given. Callers get that path."""

    def decorate(make):
        @wraps(make)
        def path_of(self, *arguments):
            path = self.folder / ("-".join(map(str, (make.__name__, *arguments))) + suffix)
            if not path.exists():
                make(self, path, *arguments)
            return str(path)

        return path_of

    return decorate


class Inputs:
    def __init__(self, folder, seed):
        self.folder, self.seed = folder, seed

    @kept(".csv")
    def table(self, path, rows, machines=MACHINES):
        """Machines that each report five readings a minute, which follow the time of day."""
        rng, minute = np.random.default_rng([self.seed, rows]), np.arange(rows) // machines
        load = 50 + 20 * np.sin(minute * 2 * np.pi / 1440) + rng.normal(0, 2, rows)
        columns = {
            "time": pd.Timestamp("2026-01-01") + pd.to_timedelta(minute, "min"),
            "machine": np.char.add("machine-", (np.arange(rows) % machines).astype(str)),
            **{
                name: (load * rng.uniform(0.1, 9) + rng.normal(0, 1, rows)).round(2)
                for name in ("power", "current", "heat", "speed", "flow")
            },
        }
        pd.DataFrame(columns).to_csv(path, index=False)

    @kept()
    def trained(self, path, kind, neurons=32):
        params = {"forecast": FORECAST, "anomaly": ANOMALY}[kind] | {"neurons": neurons}
        fl.run("csv", data=self.table(4000), params=params, rounds=1, seed=self.seed, out=path, quiet=True)

    @kept()
    def short_run(self, path):
        own.run(clients=5, rounds=10, seed=self.seed, out=path, quiet=True)

    @kept()
    def long_run(self, path, rounds, seed=0):
        """A real run's rounds over and over, with other delays, stored as the coordinator stores them."""
        shutil.copytree(self.short_run(), path)
        run, (checkpoint, _) = fl.load_run(path), read_pair(path)
        delays = np.random.default_rng([self.seed, seed]).lognormal(0, 0.2, rounds).tolist()
        with (path / "rounds.jsonl").open("w") as journal:
            for number, delay in enumerate(delays, 1):
                last = run.rounds[number % 10].model_copy(update={"round": number, "delay": delay})
                print(last.model_dump_json(), file=journal)
        checkpoint = replace(checkpoint, record=last.model_copy(update={"clients": {}}))
        write_checkpoint(path, checkpoint, Origin(run.summary["run"], sum(delays[:-1])))
        settings = run.summary["settings"] | {"rounds": rounds, "seed": self.seed + seed}
        summary = run.summary | {"rounds": rounds, "total_delay": sum(delays), "settings": settings}
        (path / "summary.json").write_text(json.dumps(summary))

    @kept()
    def provisioned(self, path):
        names, port = [f"client-{index}" for index in (1, 2, 3)], f"--port={free_port()}"
        words = sys.executable, "-m", "sdflmq_pso", "provision", path, *names, "--host=127.0.0.1", port
        subprocess.run(words, check=True, capture_output=True)

    @kept()
    def service(self, path, count):
        about = {
            "started": 0,
            "finished": 60,
            "rounds": 10,
            "clients": 3,
            "metric": "loss",
            "direction": "min",
        }
        versions = [
            Version(version=n, run=n, score=1 / n, promoted=True, **about) for n in range(1, count + 1)
        ]
        catalog = Catalog(
            id="0" * 12, live=count, live_since=60, versions=versions, runs_begun=count, versions_made=count
        )
        path.mkdir()
        (path / "service.json").write_text(catalog.model_dump_json())

    def coordinators_message(self):
        """The topic and payload that a finished run leaves on its broker."""
        status = Status(state="finished", session="0" * 16, run="0" * 12, epoch=1, round=10, members=3)
        return Topics("plant").coordinator, wire.dump(status)

    @kept()
    def gateway_state(self, path):
        """That of a gateway that holds a live forecaster."""
        model = load_model(Path(self.trained("forecast")), "predict")
        version = LiveVersion(
            1, "csv", model.params, Agreement("csv").for_clients(model.agreed), model.weights
        )
        (path / "live").mkdir(parents=True)
        (path / "live" / "default.safetensors").write_bytes(version.dump())
