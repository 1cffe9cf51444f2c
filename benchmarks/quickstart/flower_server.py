"""The quickstart's server under Flower: ADDRESS CLIENTS ROUNDS."""

import sys

import flwr

address, clients, rounds = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


def pooled(results):
    return {"accuracy": sum(n * metrics["accuracy"] for n, metrics in results) / sum(n for n, _ in results)}


strategy = flwr.server.strategy.FedAvg(
    min_fit_clients=clients,
    min_evaluate_clients=clients,
    min_available_clients=clients,
    on_fit_config_fn=lambda round: {"round": round},
    evaluate_metrics_aggregation_fn=pooled,
)
config = flwr.server.ServerConfig(num_rounds=rounds)
history = flwr.server.start_server(server_address=address, config=config, strategy=strategy)
print(history.metrics_distributed["accuracy"][-1][1])
