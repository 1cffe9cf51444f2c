"""A service and its clients as processes. Each round adds `gain` to every weight, which lowers the loss."""

import itertools
import json
import threading
from pathlib import Path

import numpy as np

import sdflmq_pso as fl
from sdflmq_pso.api.models import listing
from tests.faults.processes import Process, command_line, until
from tests.runs.commands import in_process

# A command that runs in this process swaps its standard streams, and clients' threads give commands too.
_ONE_COMMAND = threading.Lock()


def train(url, name, size=4, **options):
    """A client's process. It works in the plant's folder."""
    model = {"w": np.zeros(size, np.float32)}

    def note(version, weights):
        with Path(f"{name}.live").open("a") as file:
            print(json.dumps([version, float(weights["w"][0])]), file=file)

    def evaluate(model):
        # The weather changes every score from night to night, by more than any model does.
        weather = json.loads(Path("night.json").read_text())["weather"]
        return {"loss": fl.Mean(weather - float(model["w"][0]), 1)}

    with fl.join(url, name=name, model=model, evaluate=evaluate, on_live=note, **options) as member:
        for step in member.rounds():
            model["w"] += json.loads(Path("night.json").read_text())["gain"]
            step.submit(1)


class Plant:
    def __init__(self, broker, federation, folder):
        self.broker, self.federation, self.folder, self.out = broker, federation, folder, folder / "plant"
        self._processes, self._numbers = [], itertools.count()
        self.night()

    def night(self, gain=1, weather=0):
        (partial := self.folder / "night.partial").write_text(json.dumps({"gain": gain, "weather": weather}))
        partial.replace(self.folder / "night.json")

    def start(self, function, **arguments):
        self._processes.append(Process(self.folder / f"{next(self._numbers)}.log", function, **arguments))
        return self._processes[-1]

    def command(self, *words, prepare=None):
        return self.start(command_line, prepare=prepare, words=list(map(str, words)))

    def serve(self, *words, prepare=None):
        """Later words beat these."""
        place = ["--broker", self.broker, "--federation", self.federation, "--out", self.out]
        return self.command("serve", *place, "--rounds", 2, "--wait", "60s", *words, prepare=prepare)

    def client(self, name, **options):
        return self.start(
            train, **{"url": self.broker, "name": name, "federation": self.federation} | options
        )

    def models(self, *words):
        with _ONE_COMMAND:
            return in_process("models", self.out, *words)

    @property
    def listed(self):
        started = (self.out / "service.json").exists()
        return (
            listing(self.out) if started else {"live": None, "versions": [], "failures": [], "current": None}
        )

    def version(self, number):
        """Waits until it is made."""
        return until(lambda: self.listed["versions"][number - 1 : number], f"version {number} is made")[0]

    def train(self, **night):
        made = len(self.listed["versions"])
        self.night(**night)
        self.models("--train")
        return self.version(made + 1)

    def used(self, name):
        """Each version that the client's `on_live` got, with its first weight."""
        path = self.folder / f"{name}.live"
        return (
            [tuple(json.loads(line)) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
        )

    def await_live(self, names, version, weight):
        for name in names:
            until(lambda name=name: self.used(name)[-1:] == [(version, weight)], f"{name} uses {version}")

    def close(self):
        for process in self._processes:
            process.kill()
            print(process.log[-3000:])
