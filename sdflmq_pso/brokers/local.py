"""A broker on this machine: Mosquitto where it is installed, and otherwise amqtt, which pip brings."""

import os
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from sdflmq_pso.brokers.children import dismiss, spawn
from sdflmq_pso.errors import InputError, RunError
from sdflmq_pso.transport.address import Node

Engine = Literal["auto", "mosquitto", "amqtt"]

HOST = "127.0.0.1"
INSTALL_MOSQUITTO = (
    "run `apt install mosquitto`, `dnf install mosquitto` or `brew install mosquitto`, "
    "or see https://mosquitto.org/download"
)
_START_SECONDS = 60
_OWN_SIDE = {"0.0.0.0": HOST, "::": "::1"}
# Packages put Mosquitto where an ordinary user's PATH does not look.
_SYSTEM_FOLDERS = ("/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin")


@dataclass(frozen=True)
class LocalBroker:
    url: str
    engine: str
    process: subprocess.Popen[bytes]


def find_mosquitto() -> str | None:
    return shutil.which("mosquitto", path=os.pathsep.join([*os.get_exec_path(), *_SYSTEM_FOLDERS]))


def free_port(wanted: int = 0, host: str = HOST) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, wanted), family=family) as server:
            return int(server.getsockname()[1])
    except (OSError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"cannot listen on port {wanted} of {host!r:.80}: {error}") from error


def node_at(host: str, port: int) -> Node:
    """Where this machine will reach a broker that listens on `host`."""
    if not re.fullmatch(r"[\w.:-]+", host):
        raise InputError(f"the host must be a name or an address of this machine, got {host!r:.80}")
    return Node(_OWN_SIDE.get(host, host), free_port(port, host), tls=False)


@contextmanager
def local_broker(
    engine: Engine = "auto", port: int = 0, host: str = HOST, settings: str = ""
) -> Iterator[LocalBroker]:
    """Listen on any free port if `port` is 0. `settings` are further lines of Mosquitto's configuration."""
    mosquitto = None if engine == "amqtt" else find_mosquitto()
    if engine == "mosquitto" and not mosquitto:
        raise InputError(f"Mosquitto is not installed: {INSTALL_MOSQUITTO}, or choose the engine amqtt")
    node = node_at(host, port)
    name = "Mosquitto" if mosquitto else "amqtt"
    orders = {"mosquitto": mosquitto, "host": host, "port": node.port, "settings": settings}
    process = spawn("sdflmq_pso.brokers.process", orders)
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not listens(node.port, node.host):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RunError(f"{name} did not start on port {node.port}")
            time.sleep(0.05)
        yield LocalBroker(str(node), name, process)
    finally:
        dismiss(process)
        assert process.stdout
        process.stdout.close()


def listens(port: int, host: str = HOST) -> bool:
    with suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False
