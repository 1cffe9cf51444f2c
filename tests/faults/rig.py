"""A federation of real processes, with the means to stop it at a chosen point and to check its models."""

import fcntl
import json
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import safetensors.numpy

from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.topics import DEFAULT_FEDERATION, Topics
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.connection import Connection
from tests.faults.link import Link
from tests.faults.processes import Mosquitto, Process, command_line, until
from tests.faults.trainer import contribution, sample, train

TREE = {"middle": "root", "side": "root", "left": "middle", "right": "middle"}
NAMES = sorted({*TREE, "root"})
FIXED = {"placement": "fixed", "tree": TREE}
# In JSON an update is then about 330 kB in five chunks, and HALF_AN_UPDATE ends inside the third.
SIZE, HALF_AN_UPDATE = 30_000, 180_000
# Far below one client's share of a sum, and far above the rounding of float32.
TOLERANCE = 1e-4
# A round timeout for tests that wait for it, or for the third of it after which silence is noticed.
BRIEF = 24


def without(*names):
    return [name for name in NAMES if name not in names]


class Rig(ExitStack):
    """Leaving it ends all that it started, and attaches the logs to an exception."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.out = folder, folder / "run"
        self.size, self.tolerance = SIZE, TOLERANCE
        self.clients, self.links = {}, {}
        # By client, the broker of its site.
        self.homes = {}
        self.coordinator = self.broker = None
        self._gates, self._started = {}, 0

    def __exit__(self, kind, error, traceback):
        for log in sorted(self.folder.glob("*.log"))[-12:] if error else ():
            if text := log.read_text():
                error.add_note(f"--- {log}\n{text[-1500:]}")
        return super().__exit__(kind, error, traceback)

    def start(self, names=NAMES, linked=(), **settings):
        """Those in `linked`, which may hold `coordinator`, reach the broker through `links`."""
        if not self.broker:
            self.start_broker()
        for name in linked:
            self.link(name, packets=True)
        self.coordinator = self.start_coordinator(**{"min_clients": len(names), "rounds": 3} | settings)
        for name in names:
            if name not in self.clients:
                self.start_client(name)

    def link(self, name, **shape):
        """Put a `Link` between `name` and its broker. Call this before `name` starts."""
        port = self.homes.get(name, self.broker).port
        self.links[name] = self.enter_context(closing(Link(port, **shape)))
        return self.links[name]

    def start_broker(self, **settings):
        self.broker = Mosquitto(self.folder, **settings)
        self.callback(self.broker.stop)

    def start_coordinator(self, prepare=None, tree=None, **settings):
        words = ["coordinator"]
        for key, value in ({"broker": self._url("coordinator"), "out": self.out} | settings).items():
            words += [f"--{key.replace('_', '-')}", *([] if value is True else [str(value)])]
        if tree:
            config = self.folder / "tree.toml"
            config.write_text("[tree]\n" + "".join(f'{child} = "{above}"\n' for child, above in tree.items()))
            words += ["--config", str(config)]
        return self.spawn("coordinator", command_line, prepare=prepare, words=words)

    def resume(self, **settings):
        self.coordinator = self.start_coordinator(resume=True, **settings)

    def start_client(self, name, **options):
        given = {"url": self._url(name), "folder": self.folder, "name": name, "size": self.size} | options
        self.clients[name] = self.spawn(name, train, **given)
        return self.clients[name]

    def spawn(self, label, function, **arguments):
        self._started += 1
        process = Process(self.folder / f"{self._started:03}-{label}.log", function, **arguments)
        self.callback(process.kill)
        return process

    def _url(self, name):
        return (self.links.get(name) or self.homes.get(name, self.broker)).url

    def hold(self, name, round):
        """Keep `name` in its training of `round`, or in every `evaluation`, until `release`."""
        path = self.folder / f"{name}.{round}.gate"
        gate = self._gates[name, round] = self.enter_context(path.open("w"))
        fcntl.flock(gate, fcntl.LOCK_EX)

    def release(self, name, round):
        fcntl.flock(self._gates.pop((name, round)), fcntl.LOCK_UN)

    def reach(self, round, names=NAMES):
        """Wait until those who are held in `round` are training, and the others have submitted."""
        for name in names:
            self.see(name, "began" if (name, round) in self._gates else "submitted", round)

    def see(self, name, event, round=None):
        self.until(lambda: self.count(name, event, round), f"{name} has {event} {round or ''}")

    def until(self, condition, what):
        """Like `until`, but it does not wait on once the coordinator has ended."""
        until(lambda: condition() or (self.coordinator and self.coordinator.status is not None), what)
        assert condition(), f"the coordinator ended before {what}"

    def count(self, name, event, round=None):
        return sum(e["event"] == event and e.get("round") == round for e in self.events(name))

    def events(self, name):
        return _lines(self.folder / f"{name}.jsonl")

    @property
    def rounds(self):
        return _lines(self.out / "rounds.jsonl")

    @property
    def contributors(self):
        return [record["contributors"] for record in self.rounds]

    @property
    def summary(self):
        return json.loads((self.out / "summary.json").read_text())

    @contextmanager
    def admitting(self, name):
        """After the block, wait until `name` has told the coordinator that it is ready."""
        heard = []
        listener = Connection(
            Address.parse(self.broker.url),
            [Topics(DEFAULT_FEDERATION).member(name)],
            on_message=lambda _, payload: heard.append(wire.parse(payload)),
            on_state=lambda _: None,
            on_error=heard.append,
        )
        listener.open()
        with closing(listener):
            yield
            self.until(lambda: any(presence.readiness for presence in heard), f"{name} is ready")

    def admit(self, name, **options):
        with self.admitting(name):
            self.start_client(name, **options)

    def kill(self, name):
        """Kill a client, and wait until the coordinator knows."""
        before = self.coordinator.log.count(f"lost {name}:")
        self.clients[name].kill()
        if link := self.links.get(name):
            link.sever()
        self.until(lambda: self.coordinator.log.count(f"lost {name}:") > before, f"{name} is missed")
        if link:
            link.mend()

    def send_half(self, name, round, count=HALF_AN_UPDATE):
        """Release `name`, and stall its link in the middle of its update."""
        self.links[name].stall_after(count, "up")
        self.release(name, round)
        self.until(lambda: self.links[name].stalled, f"half of {name}'s update is out")

    def finish(self, names=NAMES, momentum=0.0):
        """The run ends well, its models are right, and `names` exit holding the last one."""
        assert self.coordinator.wait() == 0
        summary = self.summary
        assert summary["status"] == "finished"
        assert len(self.rounds) == summary["rounds"] == summary["settings"]["rounds"]
        assert np.isclose(summary["total_delay"], sum(record["delay"] for record in self.rounds))
        final = self.check_models(momentum)
        for name in names:
            assert self.clients[name].wait() == 0
            np.testing.assert_array_equal(np.load(self.folder / f"{name}.npy"), final)

    def check_models(self, momentum=0.0):
        """Recompute each round from its listed contributors, and compare what was stored and trained on."""
        model, velocity = np.zeros(self.size), 0.0
        samples = [sample(model)]
        for number, record in enumerate(self.rounds, 1):
            assert record["round"] == number
            assert record["contributors"] == sorted(record["parent"])
            parts = [contribution(name, number, self.size) for name in record["contributors"]]
            changes, examples = zip(*parts, strict=True)
            assert record["examples"] == sum(examples)
            velocity = momentum * velocity + np.average(changes, axis=0, weights=examples)
            model += velocity
            samples.append(sample(model))
        stored = safetensors.numpy.load_file(self.out / "model.safetensors")["w"]
        np.testing.assert_allclose(stored, model, atol=self.tolerance)
        for name in self.clients:
            for event in self.events(name):
                if event["event"] == "began":
                    expected = samples[event["round"] - 1]
                    np.testing.assert_allclose(event["sample"], expected, atol=self.tolerance)
        return stored

    def trained_once(self, names, round):
        return all(self.count(name, "began", round) == 1 for name in names)


def _lines(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []
