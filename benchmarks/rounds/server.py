"""The coordinator, or Flower's server. It prints a line for each round, and then its model's mean."""

import json
import sys

import numpy as np


def ours(address, clients, rounds, **settings):
    import safetensors.numpy

    import sdflmq_pso as fl

    run = fl.coordinate(
        address, min_clients=clients, rounds=rounds, on_round=lambda _: print(flush=True), **settings
    )
    return safetensors.numpy.load_file(run.folder / "model.safetensors").values()


def flower(address, clients, rounds):
    import flwr

    latest = []

    def committed(round, arrays, config):
        latest[:] = arrays
        if round:
            print(flush=True)

    everyone = {"min_fit_clients": clients, "min_available_clients": clients}
    strategy = flwr.server.strategy.FedAvg(fraction_evaluate=0, evaluate_fn=committed, **everyone)
    config = flwr.server.ServerConfig(num_rounds=rounds)
    flwr.server.start_server(server_address=address, config=config, strategy=strategy)
    return latest


if __name__ == "__main__":
    arrays = {"ours": ours, "flower": flower}[sys.argv[1]](**json.loads(sys.argv[2]))
    print(np.concatenate(list(arrays)).mean(dtype=float))
