"""Starts a fleet's clients. They are forked after the imports, so as not to disturb the runs beside them."""

import json
import multiprocessing
import sys
import threading
from importlib import import_module

from benchmarks.rounds import client

# More clients than this behind one link share a process.
CROWD = 24


def host(system, address, indices, parameters):
    play = getattr(client, system)
    for index in indices[1:]:
        threading.Thread(target=play, args=(address, index, parameters)).start()
    if len(indices) > 1:
        # Each thread that waits for the GIL wakes once an interval.
        sys.setswitchinterval(len(indices) / 4000)
    play(address, indices[0], parameters)


def main(system, parameters, groups):
    import_module({"ours": "sdflmq_pso.runtime.own_model", "flower": "flwr"}[system])
    for address, indices in groups:
        for own in [indices] if len(indices) > CROWD else [[index] for index in indices]:
            multiprocessing.get_context("fork").Process(
                target=host, args=(system, address, own, parameters)
            ).start()


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
