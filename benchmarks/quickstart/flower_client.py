"""One client of the quickstart under Flower: ADDRESS INDEX."""

import sys

import flwr
import task
import torch

model, (train, test) = task.network(), task.load(int(sys.argv[2]))


class Client(flwr.client.NumPyClient):
    def get_parameters(self, config):
        return [tensor.numpy() for tensor in model.state_dict().values()]

    def load(self, arrays):
        model.load_state_dict(dict(zip(model.state_dict(), map(torch.tensor, arrays), strict=True)))

    def fit(self, arrays, config):
        self.load(arrays)
        examples = task.train(model, train, config["round"])
        return self.get_parameters(config), examples, {}

    def evaluate(self, arrays, config):
        self.load(arrays)
        examples, metrics = task.test(model, test)
        return metrics["loss"], examples, metrics


flwr.client.start_client(server_address=sys.argv[1], client=Client().to_client(), insecure=True)
