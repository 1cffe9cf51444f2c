"""The processes that a test can kill: Mosquitto, and Python programs."""

import errno
import getpass
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil

from sdflmq_pso.brokers.local import find_mosquitto, free_port
from sdflmq_pso.transport import connection

# Far above what anything takes on a loaded machine. It only keeps a hang from lasting for ever.
PATIENCE = 120

# Forking from a server that has done the imports saves most of a second for each of hundreds of processes.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "ml_dtypes",
        "numpy.random",
        "pytest",
        "sdflmq_pso.api.runs",
        "sdflmq_pso.cli.progress",
        "sdflmq_pso.runtime.own_model",
        "tests.faults.processes",
        "tests.faults.trainer",
    ]
)
# Starting one child polls all the others, and two threads that poll one child lose its exit status.
_POLLING = threading.Lock()


def until(condition, what):
    deadline, pause = time.monotonic() + PATIENCE, 0.02
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        # A dozen tests that poll briskly would keep the GIL from the thread of their links.
        time.sleep(pause := min(1.2 * pause, 0.5))
    return result


class Process:
    def __init__(self, log, function, *, prepare=None, **arguments):
        """Call `prepare` and then `function` in a new process, with all output in `log`."""
        self._log = log
        log.touch()
        self._child = _FORKS.Process(target=_enter, args=(log, prepare, function, arguments), daemon=True)
        with _POLLING:
            self._child.start()
        self._handle = psutil.Process(self._child.pid)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def status(self):
        with _POLLING:
            return self._child.exitcode

    @property
    def memory(self):
        """Resident bytes that no file backs."""
        info = self._handle.memory_info()
        return info.rss - info.shared

    @property
    def children(self):
        return self._handle.children(recursive=True)

    def limit_file_size(self, size):
        self._handle.rlimit(psutil.RLIMIT_FSIZE, (size, size))

    def signal(self, number):
        with suppress(psutil.NoSuchProcess):
            self._handle.send_signal(number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait()

    def wait(self):
        until(lambda: self.status is not None, f"{self._log.stem} exits")
        return self.status

    def failure(self, status=1):
        """The one line that it ended with."""
        assert self.wait() == status
        assert "Traceback" not in self.log
        (line,) = [line for line in self.log.splitlines() if line.startswith("error: ")]
        return line


def _enter(log, prepare, function, arguments):
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.chdir(log.parent)
    if prepare:
        prepare()
    function(**arguments)


def command_line(words):
    from sdflmq_pso.cli import main

    sys.argv = ["sdflmq-pso", *words]
    main()


def set_keepalive(seconds):
    connection.KEEPALIVE_SECONDS = seconds


def die_at_sync(number):
    """Be killed at the process's `number`th fsync, which is the end of one step of a commit."""
    count, sync = itertools.count(1), os.fsync
    os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL) if next(count) == number else sync(file)


def fill_disk_at_sync(number):
    """From the process's `number`th fsync on, each fails as it does on a full disk."""
    count, sync = itertools.count(1), os.fsync

    def sync_or_fail(file):
        if next(count) >= number:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(file)

    os.fsync = sync_or_fail


class Mosquitto:
    """It keeps its port across restarts."""

    def __init__(self, folder, persistence=False):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._config, self._log = folder / "mosquitto.conf", folder / "mosquitto.txt"
        settings = {
            "listener": f"{self.port} 127.0.0.1",
            "user": getpass.getuser(),
            "allow_anonymous": "true",
            "set_tcp_nodelay": "true",
            "persistence": str(persistence).lower(),
            "persistence_location": f"{folder}/",
            "autosave_interval": 1,
        }
        self._config.write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
        self.start()

    @property
    def log(self):
        return self._log.read_text()

    def start(self):
        with self._log.open("w") as log:
            self._process = subprocess.Popen([find_mosquitto(), "-c", self._config], stderr=log)
        until(lambda: " running" in self.log or self._process.poll() is not None, "Mosquitto starts")
        assert self._process.poll() is None, self.log

    def stop(self, number=signal.SIGKILL):
        self._process.send_signal(number)
        self._process.wait(PATIENCE)
