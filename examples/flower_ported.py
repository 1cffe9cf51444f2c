"""A Flower client, ported. The class only loses its base, flwr.client.NumPyClient; `start` is new."""

import argparse

import numpy as np

import sdflmq_pso as fl


class Client:
    """Logistic regression, with the three methods that Flower calls."""

    def __init__(self, site):
        rng = np.random.default_rng(site)
        x = rng.normal(size=(500, 4))
        y = x @ [1.0, -2.0, 0.5, 1.5] + 0.5 > 0
        self.train, self.test = (x[:400], y[:400]), (x[400:], y[400:])

    def get_parameters(self, config):
        return [np.zeros(4), np.zeros(1)]

    def fit(self, parameters, config):
        (weight, bias), (x, y) = parameters, self.train
        for _ in range(config.get("epochs", 10)):
            error = 1 / (1 + np.exp(-(x @ weight + bias))) - y
            weight, bias = weight - x.T @ error / len(y), bias - error.mean()
        return [weight, bias], len(y), {"train_error": np.abs(error).mean()}

    def evaluate(self, parameters, config):
        (weight, bias), (x, y) = parameters, self.test
        logits = x @ weight + bias
        loss = np.mean(np.logaddexp(0, logits) - y * logits)
        return loss, len(y), {"accuracy": np.mean((logits > 0) == y)}


def start(client, broker, name):
    """Takes the place of flwr.client.start_client, for any NumPyClient whose metrics are numbers."""
    model = client.get_parameters({})

    def evaluate(model):
        loss, count, metrics = client.evaluate(model, {})
        return count, {"loss": loss, **metrics}

    with fl.join(broker, name=name, model=model, evaluate=evaluate) as member:
        for step in member.rounds():
            step.model, count, metrics = client.fit(step.model, step.config)
            step.submit(examples=count, metrics=metrics)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--site", type=int, default=1, help="which site's data to make up")
    parser.add_argument("--broker", default="mqtt://127.0.0.1:1883")
    args = parser.parse_args()
    start(Client(args.site), args.broker, f"site-{args.site}")
