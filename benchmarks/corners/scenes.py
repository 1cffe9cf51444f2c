"""Jobs of several processes around a Mosquitto. Each party is given as the arguments of Python."""

import csv
import json
import queue
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path

MOSQUITTO = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
LOG = Path("mosquitto.log")


class Stage(ExitStack):
    """A broker, and the parties on it. Leaving ends them. `keys` is a folder from `provision`."""

    def __init__(self, keys=None):
        super().__init__()
        if keys:
            config = Path(keys, "broker", "mosquitto.conf")
            port = int(re.search(r"listener (\d+)", config.read_text())[1])
        else:
            with socket.create_server(("127.0.0.1", 0)) as free:
                config, port = Path("mosquitto.conf"), free.getsockname()[1]
            lines = "allow_anonymous true", "set_tcp_nodelay true", "max_queued_messages 0"
            config.write_text("\n".join([f"listener {port} 127.0.0.1", *lines, ""]))
        self.url = f"{'mqtts' if keys else 'mqtt'}://127.0.0.1:{port}"
        broker = self._kept(
            subprocess.Popen([MOSQUITTO, "-c", config], stderr=self.enter_context(LOG.open("w")))
        )
        while socket.socket().connect_ex(("127.0.0.1", port)):
            pause(broker)

    def start(self, words):
        words = [word.replace("BROKER", self.url) for word in words]
        return self._kept(subprocess.Popen([sys.executable, *words]))

    def _kept(self, process):
        self.callback(process.wait)
        self.callback(process.kill)
        return process


def pause(*processes):
    time.sleep(0.01)
    for process in processes:
        if process.poll() is not None:
            sys.exit(process.returncode or "a party has ended early")


def federation(*parties, keys=None):
    with Stage(keys) as stage:
        for process in [stage.start(words) for words in parties]:
            if process.wait():
                sys.exit(process.returncode)


def beside_coordinator(command, retained):
    """The coordinator is only its retained message, so that its own start is no part of the time."""
    from paho.mqtt.publish import single

    with Stage() as stage:
        single(*retained, retain=True, hostname="127.0.0.1", port=int(stage.url.rpartition(":")[2]))
        sys.exit(stage.start(command).wait())


def until_connected(client):
    with Stage() as stage:
        process = stage.start(client)
        while "New client connected" not in LOG.read_text():
            pause(process)


def service(serve, clients, versions):
    with Stage() as stage:
        parties, catalog = [stage.start(serve), stage.start(clients)], Path("out/service.json")
        while not (catalog.exists() and json.loads(catalog.read_text())["versions_made"] >= versions):
            pause(*parties)
        parties[0].send_signal(signal.SIGINT)
        parties[0].wait()


def sensors(gateway, table):
    """Publishes the table's rows once the gateway answers, and ends when each has its answer."""
    from benchmarks.corners.plain import subscribed

    with Path(table).open() as file:
        rows = list(csv.DictReader(file))
    # The table ends now, so that a gateway keeps all of it.
    shift = time.time() - datetime.fromisoformat(rows[-1]["time"]).timestamp()
    with Stage() as stage:
        process, (client, answers) = stage.start(gateway), subscribed(stage.url, "answers/plant/+")

        def publish(row, topic, at):
            values = {name: float(value) for name, value in list(row.items())[2:]}
            client.publish(f"plant/{topic}", json.dumps({"time": at, **values}), qos=1)

        while answers.empty():
            publish(rows[0], "probe", time.time())
            pause(process)
        for row in rows:
            publish(row, row["machine"], datetime.fromisoformat(row["time"]).timestamp() + shift)
        due = len(rows)
        while due:
            with suppress(queue.Empty):
                due -= not answers.get(timeout=1).topic.endswith("probe")
                continue
            pause(process)
