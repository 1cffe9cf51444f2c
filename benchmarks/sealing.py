"""What --seal adds to a round without training, with ten clients and 1.8M parameters.

python -m benchmarks.sealing [--turns N] [CODEC ...]
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

import sdflmq_pso as fl
from benchmarks.rounds.client import check_mean, first_model, step_size
from benchmarks.rounds.processes import Processes

CLIENTS, PARAMETERS, WARM, ROUNDS = 10, 1_800_000, 2, 6
NAMES = [f"c{index}" for index in range(CLIENTS)]


def client(address, index, credentials):
    model = first_model(PARAMETERS)
    with fl.join(address, name=NAMES[index], model=model, credentials=credentials) as member:
        for step in member.rounds():
            for values in model.values():
                values += step_size(index)
            step.submit(examples=1)


def identities(folder):
    """The seal files alone, so that the same broker serves both kinds of run, without TLS."""
    from sdflmq_pso.security.provision import provision

    done = provision(folder / "all", NAMES)
    for name in (*NAMES, "coordinator"):
        (folder / name).mkdir()
        for path in done.credentials(name).glob("seal.*"):
            shutil.copy(path, folder / name)


def measure(keys, codec, seal):
    # Two rounds more than are timed, so that all still live when they are read.
    total = WARM + ROUNDS + 2
    with tempfile.TemporaryDirectory() as out, Processes() as processes:
        address = processes.broker()
        given = {"address": address, "clients": CLIENTS, "rounds": total, "out": out, "codec": codec}
        given |= {"seal": True, "credentials": str(keys / "coordinator")} if seal else {}
        server = processes.server("ours", sys.executable, given | {"depth": 2, "width": 2})
        for index, name in enumerate(NAMES):
            call = f"client({address!r}, {index}, {str(keys / name) if seal else None!r})"
            processes.start(name, sys.executable, "-c", f"from benchmarks.sealing import client; {call}")
        cost = processes.follow(server, WARM, ROUNDS)
        check_mean(float(server.stdout.read()), PARAMETERS, [range(CLIENTS)] * total)
    return cost


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("codecs", nargs="*", default=["binary", "json"])
    parser.add_argument("--turns", type=int, default=3)
    given = parser.parse_args()
    results = {(codec, seal): [] for codec in given.codecs for seal in (False, True)}
    with tempfile.TemporaryDirectory() as keys:
        identities(Path(keys))
        for _ in range(given.turns):
            for case, turns in results.items():
                turns.append(measure(Path(keys), *case))
    print("| codec | sealed | a round, s | range | CPU, s | MB sent | largest client, MB |")
    print("|---" * 7 + "|")
    for (codec, seal), turns in results.items():
        walls = [turn["wall"] for turn in turns]
        cpu, mb = (median(turn[key] for turn in turns) for key in ("cpu", "mb"))
        peak = max(turn["peak"][name] for turn in turns for name in NAMES)
        times = f"{median(walls):.2f} | {min(walls):.2f} to {max(walls):.2f}"
        print(f"| {codec} | {'yes' if seal else 'no'} | {times} | {cpu:.2f} | {mb:.1f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
