"""Flat FedAvg in one process, so that a task can be judged without a broker."""

import json

import numpy as np
from safetensors.numpy import save_file

from sdflmq_pso.metrics import figures, pool
from sdflmq_pso.tasks import agreement, get_task


def wire(value):
    return json.loads(json.dumps(value, allow_nan=False))


def arrays(learner):
    """The learner's own weights, not copies."""
    if isinstance(learner.model, dict):
        return learner.model
    return {name: tensor.numpy() for name, tensor in learner.model.state_dict().items()}


class Federation:
    """With `plain`, a `csv` run has the model of a stored run whose `agreed` names none."""

    def __init__(
        self, task, data=None, clients=None, seed=0, plain=False, masked=False, noisy=False, **given
    ):
        self.name, self.task, coordinator = task, get_task(task), agreement.Agreement(task)
        self.params = wire(self.task.params(given))
        self.clients = self.task.seats(data, clients, self.params)
        self.surveys = {
            client.name: wire(agreement.survey(self.task, client, self.params, masked=masked, noisy=noisy))
            for client in self.clients
        }
        self.agreed = wire(coordinator.settle(self.surveys, self.params))
        for name in ("model", "change", "cycles", "gap", "sign") if plain else ():
            self.agreed.pop(name, None)
        self.job = wire(coordinator.for_clients(self.agreed))
        self.learners = [
            agreement.learner(self.task, own, self.params, seed, self.job) for own in self.clients
        ]
        self.round = 0

    def train(self, rounds):
        for _ in range(rounds):
            self.round += 1
            examples = [learner.train(self.round)[0] for learner in self.learners]
            for tensors in zip(*(arrays(learner).values() for learner in self.learners), strict=True):
                mean = np.average(tensors, axis=0, weights=examples)
                for tensor in tensors:
                    tensor[:] = mean
        return self

    def save(self, folder):
        summary = {"task": self.name, "params": self.params, "agreed": self.agreed}
        (folder / "summary.json").write_text(json.dumps(summary))
        save_file(arrays(self.learners[0]), folder / "model.safetensors")

    def scores(self, split="test"):
        return figures(pool(learner.evaluate(split) for learner in self.learners))
