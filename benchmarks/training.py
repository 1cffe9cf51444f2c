"""Accuracy, time, bytes and memory of a whole `sdflmq-pso run`, once for each codec.

python -m benchmarks.training json,binary,int8 --task traffic --data DATA --rounds 15
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

from sdflmq_pso import load_run


def loopback():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def measure(codec, options):
    with tempfile.TemporaryDirectory() as out:
        began, sent, peak = time.monotonic(), loopback(), 0
        words = [sys.executable, "-m", "sdflmq_pso", "run", "--codec", codec, "--out", out, *options]
        words += ["--engine", "mosquitto"]
        process = psutil.Popen(words, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.2)
        assert process.returncode == 0
        metrics = load_run(out).metrics
    figures = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items() if isinstance(value, float))
    seconds, megabytes = time.monotonic() - began, (loopback() - sent) / 1e6
    print(f"{codec}: {figures}; {seconds:.0f} s, {megabytes:.1f} MB sent, {peak / 1e9:.2f} GB of memory")


if __name__ == "__main__":
    for codec in sys.argv[1].split(","):
        measure(codec, sys.argv[2:])
