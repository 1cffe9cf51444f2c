"""Flat FedAvg in one process, so that a task can be judged without a broker."""

import json

import numpy as np
from safetensors.numpy import save_file

from sdflmq_pso.metrics import figures, pool
from sdflmq_pso.tasks import TaskModel, agreement, get_task


def wire(value):
    return json.loads(json.dumps(value, allow_nan=False))


def arrays(learner):
    """The learner's own weights, not copies."""
    if isinstance(learner.model, dict):
        return learner.model
    return {name: tensor.numpy() for name, tensor in learner.model.state_dict().items()}


class Federation:
    """With `plain`, a `csv` run has the model of a stored run whose `agreed` names none.

    `data` may be a list of clients. With a `live` version, the run starts as a service's does.
    """

    def __init__(
        self,
        task,
        data=None,
        clients=None,
        seed=0,
        plain=False,
        masked=False,
        noisy=False,
        live=None,
        **given,
    ):
        self.name, self.task, coordinator = task, get_task(task), agreement.Agreement(task, live=live)
        self.params = wire(self.task.params(given))
        self.clients = data if isinstance(data, list) else self.task.seats(data, clients, self.params)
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
        self.round, self.warm = 0, coordinator.warm
        for learner in self.learners if self.warm else ():
            for name, tensor in arrays(learner).items():
                tensor[:] = live.weights[name]

    def train(self, rounds):
        for _ in range(rounds):
            self.round += 1
            examples = [learner.train(self.round)[0] for learner in self.learners]
            for tensors in zip(*(arrays(learner).values() for learner in self.learners), strict=True):
                mean = np.average(tensors, axis=0, weights=examples)
                for tensor in tensors:
                    tensor[:] = mean
        return self

    def version(self):
        weights = {name: tensor.copy() for name, tensor in arrays(self.learners[0]).items()}
        return TaskModel(self.name, self.params, self.job, weights)

    def save(self, folder):
        summary = {"task": self.name, "params": self.params, "agreed": self.agreed}
        (folder / "summary.json").write_text(json.dumps(summary))
        save_file(arrays(self.learners[0]), folder / "model.safetensors")

    def scores(self, split="test"):
        return figures(pool(learner.evaluate(split) for learner in self.learners))
