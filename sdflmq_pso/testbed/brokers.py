"""A broker on this machine: Mosquitto where it is installed, and otherwise amqtt, which pip brings."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from sdflmq_pso.errors import InputError, RunError
from sdflmq_pso.testbed.children import dismiss, spawn

Engine = Literal["auto", "mosquitto", "amqtt"]

HOST = "127.0.0.1"
_START_SECONDS = 60
# Packages put Mosquitto where an ordinary user's PATH does not look.
_SYSTEM_FOLDERS = ("/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin")


@dataclass(frozen=True)
class LocalBroker:
    url: str
    engine: str
    process: subprocess.Popen[bytes]


def find_mosquitto() -> str | None:
    return shutil.which("mosquitto", path=os.pathsep.join([*os.get_exec_path(), *_SYSTEM_FOLDERS]))


def free_port(wanted: int = 0) -> int:
    try:
        with socket.create_server((HOST, wanted)) as server:
            return int(server.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on port {wanted} of {HOST}: {error}") from error


@contextmanager
def local_broker(engine: Engine = "auto", port: int = 0) -> Iterator[LocalBroker]:
    """Listen on loopback, on any free port if `port` is 0."""
    mosquitto = None if engine == "amqtt" else find_mosquitto()
    if engine == "mosquitto" and not mosquitto:
        raise InputError("Mosquitto is not installed: install it, or choose the engine amqtt")
    port = free_port(port)
    name = "Mosquitto" if mosquitto else "amqtt"
    process = spawn("sdflmq_pso.testbed.broker_process", {"mosquitto": mosquitto, "host": HOST, "port": port})
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not _listens(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RunError(f"{name} did not start on port {port}")
            time.sleep(0.05)
        yield LocalBroker(f"mqtt://{HOST}:{port}", name, process)
    finally:
        dismiss(process)
        assert process.stdout
        process.stdout.close()


def _listens(port: int) -> bool:
    with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
        return True
    return False
