"""Clients of the round benchmarks. Each only adds a constant, so that the result can be checked."""

import sys
import threading

import numpy as np

TENSORS = 6


def first_model(parameters):
    values = np.random.default_rng(0).standard_normal(parameters, dtype=np.float32)
    values *= 0.05
    return {f"w{i}": part for i, part in enumerate(np.array_split(values, TENSORS))}


def step_size(index):
    return np.float32(1e-3 * (index + 1))


def check_mean(found, parameters, rounds):
    """`rounds` has the indices of each round's contributors."""
    start = np.concatenate(list(first_model(parameters).values())).mean(dtype=float)
    expected = start + sum(np.mean([step_size(index) for index in indices]) for indices in rounds)
    assert abs(found - expected) < 1e-4, f"the model's mean is {found}, not {expected}"


def ours(address, index, parameters):
    import sdflmq_pso as fl

    model = first_model(parameters)
    with fl.join(address, name=f"c{index}", model=model) as member:
        for step in member.rounds():
            for values in model.values():
                values += step_size(index)
            step.submit(examples=1)


def flower(address, index, parameters):
    import flwr

    class Client(flwr.client.NumPyClient):
        def fit(self, arrays, config):
            for values in arrays:
                values += step_size(index)
            return arrays, 1, {}

    flwr.client.start_client(server_address=address, client=Client().to_client(), insecure=True)


if __name__ == "__main__":
    system, address, parameters, *indices = sys.argv[1:]
    client = {"ours": ours, "flower": flower}[system]
    if len(indices) > 1:
        from sdflmq_pso.simulation.crowding import make_room

        # Of N processes, the first has clients 0, N, 2N and so on.
        make_room(len(indices), int(indices[0]), int(indices[1]) - int(indices[0]))
    for index in indices[1:]:
        threading.Thread(target=client, args=(address, int(index), int(parameters))).start()
    client(address, int(indices[0]), int(parameters))
