"""One model, split and training under a simulation here and under Flower's `start_server`, in turns."""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from benchmarks.quickstart.figures import resident, spread
from sdflmq_pso.brokers.local import free_port

HERE = Path(__file__).parent
FILES = {"ours": ["ours.py"], "Flower": ["flower_client.py", "flower_server.py"]}
OFFLINE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}


def lines(system):
    """Neither blank lines nor the one-line docstrings count."""
    text = "".join((HERE / name).read_text() for name in FILES[system])
    return sum(bool(line.strip()) and not line.startswith('"""') for line in text.splitlines())


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def measure(system, seed, args):
    """Accuracy, the seconds from the first process's start to the result, and the peak of memory in GB."""
    sizes = {"CLIENTS": args.clients, "ROUNDS": args.rounds, "IMAGES": args.images, "SEED": seed}
    env = os.environ | OFFLINE | {f"QUICKSTART_{name}": str(value) for name, value in sizes.items()}
    env |= {"OMP_NUM_THREADS": "1", "QUICKSTART_DATA": str(args.data.absolute())}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        log, started = stack.enter_context((folder / "log").open("w")), []

        def start(python, script, *arguments):
            command = [python, HERE / script, *map(str, arguments)]
            process = subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=log)
            started.append(stack.enter_context(process))
            stack.callback(process.kill)
            return process

        began, peak = time.monotonic(), 0
        if system == "ours":
            main = start(sys.executable, "ours.py")
        else:
            address = f"127.0.0.1:{(port := free_port())}"
            main = start(args.flower.absolute(), "flower_server.py", address, args.clients, args.rounds)
            while main.poll() is None and not listens(port):
                time.sleep(0.05)
            for index in range(args.clients):
                start(args.flower.absolute(), "flower_client.py", address, index)
        while main.poll() is None and not any(process.poll() for process in started):
            peak = max(peak, resident())
            time.sleep(0.2)
        if main.poll() != 0:
            sys.exit((folder / "log").read_text()[-3000:])
        return float(main.stdout.read().split()[-1]), time.monotonic() - began, peak / 1e9


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--flower", type=Path, help="a Python that has flwr and torch; without it, only ours runs"
)
parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
parser.add_argument("--clients", type=int, default=10)
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--images", type=int, default=60_000)
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
args = parser.parse_args()

results = {system: [] for system in FILES if args.flower or system == "ours"}
for seed in args.seeds:
    for system, found in results.items():
        found.append(measure(system, seed, args))
        print(
            "seed {}, {}: accuracy {:.4f}, {:.1f} s, {:.2f} GB".format(seed, system, *found[-1]), flush=True
        )
print("| system | lines | accuracy | time, s | memory, GB |\n|---|---|---|---|---|")
for system, found in results.items():
    cells = map(spread, zip(*found, strict=True), (".3f", ".1f", ".1f"))
    print(f"| {system} | {lines(system)} | {' | '.join(cells)} |")
print(f"the host's load was {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")
