"""The parties of the race. Each says when it has loaded, and then waits for a line before it connects."""

import json
import sys
import time

import torch

from benchmarks.compression.models import CASES, CLIENTS

CASE = CASES["small"]


def ready():
    print(flush=True)
    input()


def our_client(address, model, index, share):
    from sdflmq_pso import join

    ready()
    with join(address, name=f"c{index}", model=model) as member:
        for step in member.rounds():
            step.submit(examples=CASE.train(model, share, step.round))


def our_server(address, model, rounds, note, out):
    from sdflmq_pso import coordinate

    ready()
    coordinate(
        address, min_clients=CLIENTS, rounds=rounds, codec="compact", roots="auto", evaluate=note, out=out
    )


def flower_client(address, model, index, share):
    import flwr

    class Client(flwr.client.NumPyClient):
        def fit(self, arrays, config):
            model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, arrays), strict=True)))
            examples = CASE.train(model, share, config["round"])
            return [values.numpy() for values in model.state_dict().values()], examples, {}

    ready()
    flwr.client.start_client(server_address=address, client=Client().to_client(), insecure=True)


def flower_server(address, model, rounds, note, out):
    import flwr

    def committed(round, arrays, config):
        if round:
            note(dict(zip(model.state_dict(), arrays, strict=True)))

    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0,
        min_fit_clients=CLIENTS,
        min_available_clients=CLIENTS,
        evaluate_fn=committed,
        on_fit_config_fn=lambda round: {"round": round},
        initial_parameters=flwr.common.ndarrays_to_parameters(
            [values.numpy() for values in model.state_dict().values()]
        ),
    )
    server = flwr.server.Server(client_manager=flwr.server.SimpleClientManager(), strategy=strategy)
    # By itself it serves only four clients more than it has cores, and the others wait.
    server.set_max_workers(CLIENTS)
    ready()
    flwr.server.start_server(server_address=address, config=flwr.server.ServerConfig(rounds), server=server)


def main(system, address, seed, index=None, rounds=None, out=None):
    """The server prints the time and the accuracy of each round's model, which it scores after the run."""
    model, models = CASE.first_model(seed), []
    if index is not None:
        share = CASE.shares(seed)[index]
        # The first step pays for torch's lazy set-up.
        CASE.train(CASE.first_model(seed), [column[:2] for column in share], 0)
        {"ours": our_client, "flower": flower_client}[system](address, model, index, share)
        return

    def note(weights):
        models.append((time.time(), weights))
        return {}

    {"ours": our_server, "flower": flower_server}[system](address, model, rounds, note, out)
    print(json.dumps([(at, CASE.accuracy(weights)) for at, weights in models]))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
