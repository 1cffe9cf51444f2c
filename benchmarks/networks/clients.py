"""Starts a fleet's clients. They are forked after the imports, so as not to disturb the runs beside them."""

import json
import multiprocessing
import os
import sys
import threading
from importlib import import_module

from benchmarks.rounds import client

# Up to this many clients have a process each. More share processes, this many in each.
ALONE, A_PROCESS = 100, 200


def host(system, parameters, clients, process, processes):
    play = getattr(client, system)
    if len(clients) > 1:
        from sdflmq_pso.simulation.crowding import make_room

        make_room(len(clients), process, processes)
        # These clients compute nothing, so none has to be made to give up the GIL.
        sys.setswitchinterval(1)
        # Real devices take no time from the coordinator and the brokers. A crowd would starve them.
        os.nice(10)
    for address, index in clients[1:]:
        threading.Thread(target=play, args=(address, index, parameters)).start()
    play(*clients[0], parameters)


def main(system, parameters, groups):
    import_module({"ours": "sdflmq_pso.runtime.own_model", "flower": "flwr"}[system])
    clients = [(address, index) for address, indices in groups for index in indices]
    # Where many processes of many threads share a core, the threads that wait for a GIL use it up.
    processes = len(clients) if len(clients) <= ALONE else max(2, -(-len(clients) // A_PROCESS))
    for process in range(processes):
        own = clients[process::processes]
        multiprocessing.get_context("fork").Process(
            target=host, args=(system, parameters, own, process, processes)
        ).start()


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
