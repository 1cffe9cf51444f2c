"""Whether this engine's limits bite, and how much memory the edge fleet's small clients need.

python benchmarks/fleet/limits.py [FASHION_MNIST]
"""

import os
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from docker.errors import APIError

from sdflmq_pso.simulation.fleet import Deployment
from sdflmq_pso.simulation.fleet_file import load_fleet
from sdflmq_pso.simulation.fleet_host import EDGE_IMAGE, connect, prepare_images

PROJECT = Path(__file__).parents[2]
SPIN = """
import time
cpu, wall = time.process_time(), time.monotonic()
while time.monotonic() < wall + 5: pass
print(round((time.process_time() - cpu) / (time.monotonic() - wall), 3))
"""
GROW = """
held = []
while len(held) < 4096:
    held.append(b"x" * 2**20)
    print(len(held))
"""


def probe(engine, image, code, limits):
    """The last line that `code` prints under `limits`, and whether it was killed for memory."""
    container = engine.containers.run(
        image,
        entrypoint=["python", "-c", code],
        detach=True,
        network_mode="none",
        nano_cpus=round(limits.cpus * 1e9),
        mem_limit=limits.mem_limit,
        memswap_limit=limits.memswap_limit,
    )
    try:
        container.wait()
        container.reload()
        return container.logs(tail=1).decode().strip(), container.attrs["State"]["OOMKilled"]
    finally:
        container.remove(force=True)


def peak_memory(engine, fleet, images, codec, data):
    """The small clients' peak anonymous memory, sampled every second, with one as the root of a star."""
    small = [name for name, limits in fleet.clients.items() if limits.image == EDGE_IMAGE]
    star = dict.fromkeys(fleet.clients.keys() - {small[0]}, small[0])
    settings = {"task": "mlp", "params": {"steps": 3}, "rounds": 2, "codec": codec, "round_timeout": 120}
    settings |= {"placement": "fixed", "tree": star}
    peaks = dict.fromkeys(small, 0)

    def sample(name, container):
        with suppress(APIError):
            for stats in container.stats(decode=True):
                memory = stats["memory_stats"].get("stats", {})
                # The key is `rss` under cgroup v1 and `anon` under v2.
                peaks[name] = max(peaks[name], memory.get("rss", memory.get("anon", 0)))

    deployment = Deployment(engine, "limits")
    deployment.remove()
    with tempfile.TemporaryDirectory() as out:
        deployment.start(fleet, images, settings, Path(out), data)
        try:
            containers = deployment.containers()
            for name in small:
                threading.Thread(target=sample, args=(name, containers[name]), daemon=True).start()
            deployment.watch(print)
        finally:
            deployment.remove()
    root, *trainers = (peak / 2**20 for peak in peaks.values())
    print(f"{codec}: the root of nine children peaks at {root:.1f} MiB, a trainer at {max(trainers):.1f} MiB")


def main():
    fleet, data = load_fleet("edge", PROJECT), Path(sys.argv[1]) if sys.argv[1:] else None
    with connect() as engine:
        images = prepare_images(engine, fleet, PROJECT, os.environ.get("SDFLMQ_BASE"), print, rebuild=False)
        print(f"The host has {os.cpu_count()} cores and a load of {os.getloadavg()[0]:.1f}.")
        for limits in {limits.cpus: limits for limits in fleet.clients.values()}.values():
            share, _ = probe(engine, images[EDGE_IMAGE], SPIN, limits)
            held, killed = probe(engine, images[EDGE_IMAGE], GROW, limits)
            print(
                f"{limits.cpus} CPU, {limits.mem_limit >> 20} MiB: a busy loop gets {share} of a core; "
                f"a growing process is {'killed' if killed else 'still alive'} at {held} MiB"
            )
        for codec in ("json", "binary"):
            peak_memory(engine, fleet, images, codec, data)


if __name__ == "__main__":
    main()
