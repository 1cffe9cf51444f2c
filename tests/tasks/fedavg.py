"""Flat FedAvg in one process, so that a task can be judged without a broker."""

import json

import numpy as np
from safetensors.numpy import save_file

from sdflmq_pso.metrics import figures, pool
from sdflmq_pso.tasks import get_task


def wire(value):
    return json.loads(json.dumps(value, allow_nan=False))


def arrays(learner):
    """The learner's own weights, not copies."""
    if isinstance(learner.model, dict):
        return learner.model
    return {name: tensor.numpy() for name, tensor in learner.model.state_dict().items()}


class Federation:
    """With `released`, the first client of a `csv` run answers the survey as version 0.1 does."""

    def __init__(self, task, data=None, clients=None, seed=0, released=False, **given):
        self.name, self.task = task, get_task(task)
        self.params = wire(self.task.params(given))
        self.clients = self.task.seats(data, clients, self.params)
        self.surveys = {client.name: wire(self.task.survey(client, self.params)) for client in self.clients}
        if released:
            survey = self.surveys[self.clients[0].name]
            for name in survey.keys() - {"target", "columns", "text", "classes", "dated"}:
                del survey[name]
        self.agreed = wire(self.task.agree(self.surveys, self.params))
        self.learners = [self.task.learner(client, self.params, seed, self.agreed) for client in self.clients]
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
