"""Runs one job in an empty folder, and tells what it has cost."""

import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
LIMIT_SECONDS = 90
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.startswith("SDFLMQ_")},
    "PYTHONPATH": str(ROOT),
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


class Failed(Exception):
    pass


@dataclass(frozen=True)
class Job:
    """`words` are the arguments of Python. It starts with a copy of the folder `copy` as `out`."""

    words: tuple[str, ...]
    copy: str | None = None


@dataclass(frozen=True)
class Cost:
    """`megabytes` is the peak of all its processes together. Shared pages count once, and files never."""

    seconds: float
    cpu: float
    megabytes: float


def command(*words, copy=None, **settings):
    """`sdflmq-pso`, with keywords as its options."""
    return Job(("-m", "sdflmq_pso", *map(str, words), *options(settings)), copy)


def options(settings):
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from (f"--{name.removesuffix('s')}={key}={own}" for key, own in value.items())
        else:
            yield f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")


def python(function, *arguments, copy=None, **keywords):
    """A call of `fl.NAME`, or of a function of this benchmark as `MODULE.NAME`."""
    module, _, name = function.partition(".")
    module = "sdflmq_pso" if module == "fl" else f"benchmarks.corners.{module}"
    return Job(("-c", f"from {module} import {name}; {name}(*{arguments!r}, **{keywords!r})"), copy)


def measure(job, scratch):
    with tempfile.TemporaryDirectory(dir=scratch) as folder, tempfile.TemporaryFile(dir=scratch) as errors:
        if job.copy:
            shutil.copytree(job.copy, Path(folder, "out"))
        began = time.monotonic()
        process = subprocess.Popen(
            [sys.executable, *job.words],
            cwd=folder,
            env=ENVIRONMENT,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            process_group=0,
        )
        watch = Watch(process.pid, began + LIMIT_SECONDS)
        try:
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.monotonic() - began
        finally:
            watch.end()
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            last = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise Failed(f"status {process.returncode} after {seconds:.0f} s: {last:.300}")
    # The kernel's count is exact, but lacks any process that its parent did not wait for.
    return Cost(seconds, max(usage.ru_utime + usage.ru_stime, sum(watch.cpu.values())), watch.peak / 1e6)


class Watch:
    """Samples a process and its descendants every 50 ms, and looks for new ones every 100 ms."""

    def __init__(self, pid, deadline):
        self.peak, self.cpu = 1, {}
        self._root, self._deadline, self._ended = psutil.Process(pid), deadline, threading.Event()
        self._known = {self._root}
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()

    def end(self):
        self._ended.set()
        self._thread.join()
        self._kill()

    def _kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self._root.pid, signal.SIGKILL)
        for process in self._known:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _watch(self):
        for tick in itertools.count(1):
            if self._ended.wait(0.05):
                return
            if time.monotonic() > self._deadline:
                self._kill()
            if tick % 2 == 0:
                with suppress(psutil.NoSuchProcess):
                    self._known.update(self._root.children(recursive=True))
            self.peak = max(self.peak, sum(map(self._sample, self._known)))

    def _sample(self, process):
        try:
            self.cpu[process.pid] = sum(process.cpu_times()[:2])
            pages = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
        except (psutil.NoSuchProcess, ProcessLookupError, FileNotFoundError):
            return 0
        return 1024 * sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", pages)))
