"""Three pumps, their gateways and a service, on this machine: `make live`.

The gateways first hear two days of readings, and the service trains on those. Then the pumps go on, and a
bearing of one begins to fail. Each step is an ordinary command, which is printed as it starts.

compose/live.yaml has the gateways and the service in containers, and runs the steps `past` and `present`.
"""

import argparse
import csv
import json
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from pathlib import Path

import numpy as np

from sdflmq_pso.brokers.local import free_port, local_broker
from sdflmq_pso.console import command
from sdflmq_pso.errors import RunError
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.connection import Connection

PUMPS = ("north", "south", "west")
STEP = timedelta(minutes=5)
# In readings of each pump. Two of them are replayed in a second.
PAST, PRESENT, FAULT = 576, 90, range(30, 50)
SPEED = 2 * STEP.total_seconds()
STARTED = []


def readings(pump, start):
    """A pump's flow follows the day, and its temperature follows the flow with a delay."""
    rng, temperature = np.random.default_rng(PUMPS.index(pump)), 52.0
    for row in range(PAST + PRESENT):
        flow = 60 + 15 * np.sin(2 * np.pi * row / 288 + PUMPS.index(pump)) + rng.normal(0, 3)
        temperature += 0.2 * (40 + 0.2 * flow - temperature) + rng.normal(0, 0.03)
        vibration = 2 + rng.normal(0, 0.1) + 0.8 * (pump == "south" and row - PAST in FAULT)
        yield start + row * STEP, pump, round(flow, 1), round(temperature, 2), round(vibration, 2)


def start(*words, log=None):
    print("$ sdflmq-pso", shlex.join(words), flush=True)
    errors = subprocess.STDOUT if log else None
    STARTED.append(subprocess.Popen([sys.executable, "-m", "sdflmq_pso", *words], stdout=log, stderr=errors))
    return STARTED[-1]


def replay(broker, folder, name, rows, speed):
    # Both steps begin at the same midnight, so the present goes on from the past.
    first = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=3)
    with (path := folder / f"{name}.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["time", "pump", "flow", "temperature", "vibration"])
        for pump in PUMPS:
            table.writerows(list(readings(pump, first))[rows])
    where = "--sensors", broker, "--topic", "plant", "--param", "client=pump"
    if start("replay", str(path), *where, "--speed", f"{speed:g}").wait():
        raise RunError("the replay failed")


def wait_for(gateways, metric):
    """Until each gateway's metrics have a line that begins so."""
    deadline = time.monotonic() + 300
    for gateway in gateways:
        while True:
            with suppress(OSError), closing(HTTPConnection(gateway, timeout=5)) as http:
                http.request("GET", "/metrics")
                if f"\nsdflmq_gateway_{metric}" in http.getresponse().read().decode():
                    break
            if time.monotonic() > deadline or any(process.poll() for process in STARTED):
                raise RunError(f"the gateway at {gateway} never showed {metric}: see the logs")
            time.sleep(0.3)


def past(broker, gateways, folder):
    wait_for(gateways, "connected 1")
    replay(broker, folder, "past", slice(PAST), float("inf"))
    wait_for(gateways, f"kept_readings {PAST}")


def present(broker, gateways, folder):
    heard, alarms = [], []

    def show(topic, payload):
        answer = json.loads(payload)
        heard.append(topic)
        if answer["alarm"]:
            alarms.append(topic)
        # Each pump's every fourth answer is enough to follow.
        if heard.count(topic) % 4 == 1 or (answer["alarm"] and alarms.count(topic) == 1):
            print("ALARM   " if answer["alarm"] else "forecast", topic, payload.decode(), flush=True)

    wait_for(gateways, "live_version ")
    with closing(Connection(Address.parse(broker), ["answers/#"], on_message=show)) as listener:
        listener.open()
        replay(broker, folder, "present", slice(PAST, None), SPEED)
        time.sleep(1)
    print(f"{len(heard)} answers; {len(alarms)} alarms, on {', '.join(sorted(set(alarms))) or 'no topic'}")
    if not alarms:
        raise RunError("the fault raised no alarm")


def everything(folder, stay):
    with ExitStack() as held:
        broker = held.enter_context(local_broker()).url
        held.callback(stop)

        def start_logged(name, *words):
            start(*words, "--broker", broker, log=held.enter_context((folder / f"{name}.log").open("w")))

        gateways, page = [f"127.0.0.1:{free_port()}" for _ in PUMPS], f"127.0.0.1:{free_port()}"
        for pump, http in zip(PUMPS, gateways, strict=True):
            sensors = "--sensors", broker, "--topic", f"plant/{pump}", "--state", str(folder / pump)
            start_logged(pump, "client", "--name", pump, *sensors, "--http", http)
        past(broker, gateways, folder)
        task = "--task", "csv", "--param", "kind=anomaly", "--param", "target=temperature"
        when = "--every", "6h", "--min-clients", "3", "--rounds", "5"
        start_logged("service", "serve", "--out", str(folder / "service"), *task, *when, "--http", page)
        print(f"The service trains its first version. Its page is at http://{page}", flush=True)
        present(broker, gateways, folder)
        print(f"The page: http://{page}   A gateway's metrics: http://{gateways[0]}/metrics")
        print(f"The logs, the readings and the model are in {folder}", flush=True)
        if stay:
            with suppress(EOFError):
                input("Press Enter to stop.")


def stop():
    for process in STARTED:
        process.terminate()
    for process in STARTED:
        process.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("step", nargs="?", choices=["past", "present"], help="Only this one, for Compose.")
    parser.add_argument("--broker", default="mqtt://broker:1883", help="With a step.")
    parser.add_argument("--out", type=Path, help="A new folder.")
    given = parser.parse_args()
    folder = given.out or Path(tempfile.mkdtemp(prefix="sdflmq-live-"))
    folder.mkdir(parents=True, exist_ok=True)
    with command():
        if given.step:
            step = {"past": past, "present": present}[given.step]
            step(given.broker, [f"{pump}:9464" for pump in PUMPS], folder)
        else:
            everything(folder, stay=sys.stdin.isatty() and sys.stdout.isatty())


if __name__ == "__main__":
    main()
