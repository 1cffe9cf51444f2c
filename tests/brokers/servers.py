"""Brokers on loopback, from the shipped configurations, and parties that talk to them."""

import queue
import re
import shutil
import subprocess
import time
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Thread

import numpy as np

import sdflmq_pso as fl
from sdflmq_pso.api.functions import coordinate
from sdflmq_pso.brokers.local import find_mosquitto, free_port, listens
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.connection import Connection
from tests.needs import ROOT, need


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


class Server:
    def __init__(self, command, port, folder):
        self.port, self.url, self.log = port, f"mqtt://127.0.0.1:{port}", folder / f"{port}.log"
        self._command, self._folder = command, folder

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self._command, cwd=self._folder, stdout=log, stderr=log)

    def wait(self):
        until(lambda: self.process.poll() is not None or listens(self.port))
        assert self.process.poll() is None, self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def running(*servers):
    try:
        for server in servers:
            server.start()
        for server in servers:
            server.wait()
        yield servers if len(servers) > 1 else servers[0]
    finally:
        for server in servers:
            server.kill()


def mosquitto(config, port):
    need(find_mosquitto(), "Mosquitto is not installed")
    return Server([find_mosquitto(), "-c", config], port, config.parent)


def nats(config, port):
    program = shutil.which("nats-server") or shutil.which("nats-server", path="/usr/sbin")
    need(program, "nats-server is not installed")
    return Server([program, "-c", config], port, config.parent)


def shipped(kind, folder, *names, extra=""):
    """A server for each file in broker/, with free ports in place of the written ones."""
    texts = {name: (ROOT / "broker" / name).read_text() for name in names}
    written = r"(?<=127\.0\.0\.1:)\d+|(?<=listener )\d+"
    ports = {}
    for port in {port for text in texts.values() for port in re.findall(written, text)}:
        while (free := free_port()) in ports.values():
            pass
        ports[port] = free
    servers = []
    for name, text in texts.items():
        (folder / name).write_text(re.sub(written, lambda found: str(ports[found[0]]), text) + extra)
        servers.append(kind(folder / name, ports[re.search(r"\b188\d\b", text)[0]]))
    return servers


def plain(folder, extra="", name="broker"):
    """A Mosquitto from broker/mosquitto.conf, with `extra` lines."""
    (folder / name).mkdir(exist_ok=True)
    return shipped(mosquitto, folder / name, "mosquitto.conf", extra=extra)[0]


class Party:
    """A connection that keeps what happens to it."""

    def __init__(self, url, subscriptions, credentials=None, echoes=(), optional=(), will=None, **address):
        self.messages, self.states, self.errors = queue.Queue(), queue.Queue(), queue.Queue()
        self.connection = Connection(
            Address.parse(url, credentials, **address),
            subscriptions,
            on_message=lambda *message: self.messages.put(message),
            on_state=self.states.put,
            on_error=self.errors.put,
            echoes=echoes,
            optional=optional,
            will=will,
        )
        self.publish = self.connection.publish

    def __enter__(self):
        self.connection.open()
        assert self.states.get_nowait() is True
        return self

    def __exit__(self, *_):
        self.connection.close()

    def hear(self):
        return self.messages.get(timeout=30)

    def hear_up_to(self, payload):
        """The messages before the one with this payload."""
        heard = []
        while (message := self.hear())[1] != payload:
            heard.append(message)
        return heard


def await_passage(speaker, listener, topic):
    """Return once a message on `topic` has passed, as it does when the bridges on the way are up."""

    def passed():
        speaker.publish(topic, b"passage?")
        return not listener.messages.empty()

    until(passed)
    speaker.publish(topic, b"passage!")
    listener.hear_up_to(b"passage!")


def background(function, *arguments, **options):
    """On a daemon thread, so that a failed test does not wait for it."""
    future = Future()

    def work():
        try:
            future.set_result(function(*arguments, **options))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=work, daemon=True).start()
    return future


def federate(out, url, clients, *, size=1000, rounds=2, during=lambda name, round: None, **settings):
    """Run `clients`, a dict of names and arguments for `join`, and check the model that each ends with.

    Client number n adds n to every weight and has n examples.
    """
    numbers = {name: number for number, name in enumerate(clients, 1)}
    first = np.linspace(0, 1, size, dtype=np.float32)

    def train(name, options):
        model = {"w": first.copy()}
        options = {"broker": url, "federation": settings.get("federation", "default")} | options
        with fl.join(name=name, model=model, patience=60, **options) as member:
            for step in member.rounds():
                during(name, step.round)
                model["w"] += numbers[name]
                step.submit(numbers[name])
        return model["w"]

    models = [background(train, *client) for client in clients.items()]
    settings = {"depth": 2, "width": 1, "placement": "random", "quorum": len(clients)} | settings
    run = coordinate(url, min_clients=len(clients), rounds=rounds, out=out, start_timeout=60, **settings)
    assert run.status == "finished"
    assert [record.contributors for record in run.rounds] == [sorted(clients)] * rounds
    step = np.average(list(numbers.values()), weights=list(numbers.values()))
    for model in models:
        np.testing.assert_allclose(model.result(60), first + rounds * step, rtol=1e-5)
    return run
