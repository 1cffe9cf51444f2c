"""The coordinator, or Flower's server. It prints a line for each round, and then its model's mean."""

import json
import sys

import numpy as np

from benchmarks.rounds.client import first_model


def ours(address, clients, rounds, **settings):
    import safetensors.numpy

    import sdflmq_pso as fl

    run = fl.coordinate(
        address, min_clients=clients, rounds=rounds, on_round=lambda _: print(flush=True), **settings
    )
    return safetensors.numpy.load_file(run.folder / "model.safetensors").values()


def flower(address, clients, rounds, parameters):
    import flwr

    latest = []

    def committed(round, arrays, config):
        latest[:] = arrays
        if round:
            print(flush=True)

    everyone = {"min_fit_clients": clients, "min_available_clients": clients}
    first = flwr.common.ndarrays_to_parameters(list(first_model(parameters).values()))
    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0, evaluate_fn=committed, initial_parameters=first, **everyone
    )
    server = flwr.server.Server(client_manager=flwr.server.SimpleClientManager(), strategy=strategy)
    # By itself it serves only four clients more than it has cores, and the others wait.
    server.set_max_workers(clients)
    config = flwr.server.ServerConfig(num_rounds=rounds)
    flwr.server.start_server(server_address=address, config=config, server=server)
    return latest


if __name__ == "__main__":
    arrays = {"ours": ours, "flower": flower}[sys.argv[1]](**json.loads(sys.argv[2]))
    print(np.concatenate(list(arrays)).mean(dtype=float))
