"""How fast a gateway stores and answers, and whether it stays so: `python -m benchmarks.gateway.speed`.

The gateway is the real command, held to one core, with a live version of the task `csv` and its store on
this machine's disk. Mosquitto and the sensors have the other cores. Readings are Tasmota's, at QoS 1.
"""

import argparse
import json
import math
import os
import re
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timedelta
from http.client import HTTPConnection
from itertools import count, islice
from pathlib import Path

import numpy as np
import psutil

from sdflmq_pso.brokers.local import free_port, local_broker
from sdflmq_pso.store.live_version import LiveVersion
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.connection import Connection

SERIES, BURST, AHEAD = 1000, 500, 8000
# Mosquitto also counts the readings whose acknowledgements it has yet to read.
QUEUE = f"max_queued_messages {10 * AHEAD}"
CORES = sorted(os.sched_getaffinity(0))
START = datetime(2024, 1, 1)


def reading(step, power):
    energy = (
        f'"Power":{power:.1f},"Voltage":{228 + step % 5},"Current":{power / 230:.3f},"Factor":0.9{step % 7}'
    )
    return f'{{"Time":"{(START + timedelta(minutes=step)).isoformat()}","ENERGY":{{{energy}}}}}'


def readings(first=0):
    """Each series in turn, without end. They share their values, so the sensors cost next to nothing."""
    rng = np.random.default_rng(0)
    topics = [f"tele/plug-{number}/SENSOR".encode() for number in range(SERIES)]
    for step in count(first):
        payload = reading(step, 500 + 200 * np.sin(step / 30) + rng.normal(0, 5)).encode()
        yield from ((topic, payload) for topic in topics)


class Sensors:
    """A bare MQTT 3.1.1 publisher, since a library's would be slower than the gateway."""

    def __init__(self, url, first=0):
        node = Address.parse(url).nodes[0]
        self.socket, self.readings, self.sent = (
            socket.create_connection((node.host, node.port)),
            readings(first),
            0,
        )
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.sendall(b"\x10\x0c\0\4MQTT\4\2\0\0\0\0")
        threading.Thread(target=lambda: all(iter(lambda: self.socket.recv(65536), b"")), daemon=True).start()

    def send(self, number):
        packets = []
        for topic, payload in islice(self.readings, number):
            self.sent += 1
            body = len(topic).to_bytes(2) + topic + (self.sent % 65535 + 1).to_bytes(2) + payload
            length = [len(body)] if len(body) < 128 else [len(body) & 127 | 128, len(body) >> 7]
            packets.append(bytes([0x32, *length]) + body)
        self.socket.sendall(b"".join(packets))

    def flood(self, number, done):
        """Readings a second, until `done()` has them all. The broker's queue is kept full, but never over."""
        start, last = time.perf_counter(), self.sent + number
        while (finished := done()) < last:
            while self.sent < min(last, finished + AHEAD):
                self.send(min(BURST, last - self.sent))
            time.sleep(0.05)
        return round(number / (time.perf_counter() - start))


class Gateway:
    def __init__(self, process, port):
        self.process, self.port = psutil.Process(process.pid), port

    def metric(self, name):
        with suppress(OSError), closing(HTTPConnection("127.0.0.1", self.port)) as http:
            http.request("GET", "/metrics")
            if found := re.search(rf"(?m)^sdflmq_gateway_{name} (.*)", http.getresponse().read().decode()):
                return float(found[1])
        assert self.process.status() != psutil.STATUS_ZOMBIE, "the gateway has ended"
        return 0

    def stored(self):
        return self.metric("readings_total")

    def answered(self):
        return min(self.stored(), self.metric("answers_total"))


@contextmanager
def pinned(*words):
    with subprocess.Popen([sys.executable, *map(str, words)]) as process:
        os.sched_setaffinity(process.pid, CORES[:1])
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def gateway(state, model=None):
    if model:
        keep_live(state, model)
    with local_broker("mosquitto", settings=QUEUE) as broker:
        port, own = free_port(), ("--sensors", broker.url, "--topic", "tele/+/SENSOR", "--state", state)
        command = "-m", "sdflmq_pso", "client", "--broker", broker.url, "--name", "gateway", *own
        with pinned(*command, "--http", f"127.0.0.1:{port}") as process:
            running = Gateway(process, port)
            while not (running.metric("connected") and (running.metric("live_version") or not model)):
                time.sleep(0.1)
            # The series go on from where the store ends.
            first = math.ceil(running.metric("kept_readings") / SERIES)
            yield running, Sensors(broker.url, first), broker.url


def train(folder, kind):
    import sdflmq_pso as fl
    from sdflmq_pso.tasks.saved import load_model

    (folder / "data").mkdir()
    lines = [payload.decode() for _, payload in islice(readings(), 0, 500 * SERIES, SERIES)]
    (folder / "data" / "plug.jsonl").write_text("\n".join(lines))
    params = {"target": "ENERGY.Power", "time": "Time", "kind": kind}
    fl.run("csv", data=folder / "data", params=params, rounds=1, out=folder / "run")
    return load_model(folder / "run", "predict")


def keep_live(state, model):
    """Leave the version where a gateway keeps the one that its service has sent."""
    (state / "live").mkdir(parents=True, exist_ok=True)
    version = LiveVersion(1, model.task, model.params, model.agreed, model.weights)
    (state / "live" / "default.safetensors").write_bytes(version.dump())


def latency(sensors, url, seconds):
    """Milliseconds from a sensor's publish to its answer's arrival, at 100 readings a second."""
    sent, heard = [], []
    listener = Connection(
        Address.parse(url), ["answers/#"], on_message=lambda *_: heard.append(time.perf_counter())
    )
    with closing(listener):
        listener.open()
        start = time.perf_counter()
        for number in range(100 * seconds):
            time.sleep(max(0, start + number / 100 - time.perf_counter()))
            sent.append(time.perf_counter())
            sensors.send(1)
        time.sleep(1)
    delays = 1000 * (np.array(heard) - np.array(sent))
    return dict(
        zip(("median", "p99", "most"), np.percentile(delays, [50, 99, 100]).round(1).tolist(), strict=True)
    )


def glue(url, path):
    """What a user would write in place of a gateway: store each reading, and then acknowledge it."""
    import paho.mqtt.client as paho

    db, node = sqlite3.connect(path), Address.parse(url).nodes[0]
    db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE readings (topic, time, content)")

    def on_message(client, _, message):
        with db:
            row = message.topic, json.loads(message.payload)["Time"], message.payload
            db.execute("INSERT INTO readings VALUES (?, ?, ?)", row)

    client = paho.Client(paho.CallbackAPIVersion.VERSION2, "glue", clean_session=False)
    client.on_message, client.on_subscribe = on_message, lambda *_: Path(f"{path}.ready").touch()
    client.connect(node.host, node.port)
    client.subscribe("tele/+/SENSOR", qos=1)
    client.loop_forever()


def glue_rate(path):
    with (
        local_broker("mosquitto", settings=QUEUE) as broker,
        pinned("-m", __spec__.name, "--glue", broker.url, path),
    ):
        while not Path(f"{path}.ready").exists():
            time.sleep(0.1)
        with closing(sqlite3.connect(path)) as db:
            sensors, stored = Sensors(broker.url), "SELECT ifnull(max(rowid), 0) FROM readings"
            return [sensors.flood(3000, lambda: db.execute(stored).fetchone()[0]) for _ in range(3)]


def speeds(folder, model, large):
    if forecasts := model.agreed["kind"] == "forecast":
        yield "stored a second, by paho and SQLite", glue_rate(folder / "glue.sqlite")
        with gateway(folder / "storing") as (running, sensors, _):
            yield "stored a second", [sensors.flood(40_000, running.stored) for _ in range(3)]
    for state in filter(None, [folder / "answering", large]):
        with gateway(state, model) as (running, sensors, url):
            yield "readings in the store", int(running.metric("kept_readings"))
            # The first readings of a series have no forecast or score, which would be too easy.
            sensors.flood((15 if forecasts else 105) * SERIES, running.answered)
            rates = [sensors.flood(25_000, running.answered) for _ in range(3)]
            yield "  stored and answered a second", rates
            yield "  milliseconds to answer", latency(sensors, url, 20)


def growth(model, total, state):
    with gateway(state, model) as (running, sensors, _):
        for mark in (total // 100, *range(total // 10, total + 1, total // 10)):
            sensors.flood(mark - sensors.sent, running.answered)
            yield f"MiB of memory after {mark:,} answers", running.process.memory_info().rss >> 20
        yield "bytes on disk for a reading", (state / "readings.sqlite").stat().st_size // total


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("--grow", type=int, metavar="READINGS", help="Only follow memory over so many.")
    parser.add_argument(
        "--store", type=Path, help="Where --grow leaves its store. Without that, time it too."
    )
    parser.add_argument("--kind", choices=["forecast", "anomaly"], default="forecast")
    parser.add_argument("--glue", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.glue:
        glue(*given.glue)
    with tempfile.TemporaryDirectory() as name:
        model = train(folder := Path(name), given.kind)
        os.sched_setaffinity(0, CORES[1:] or CORES)
        if given.grow:
            results = growth(model, given.grow, given.store or folder / "growing")
        else:
            results = speeds(folder, model, given.store)
        for what, figures in results:
            print(f"{what}: {figures}", flush=True)


if __name__ == "__main__":
    main()
