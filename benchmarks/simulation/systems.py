"""One run under one system, timed from the call to the result. It prints its figures as JSON.

Each system trains `model` in place, and calls `tick` after every round.
"""

import json
import random
import statistics
import sys
import tempfile
import time
from argparse import Namespace
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import task
import torch


def plain(model, images, labels, args, tick):
    """FedAvg as a loop on one thread."""
    for _ in range(args.rounds):
        start = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        mean = {name: torch.zeros_like(tensor) for name, tensor in start.items()}
        for client in random.sample(range(args.clients), task.DRAWN):
            model.load_state_dict(start)
            task.train(model, images[task.rows(client)], labels[task.rows(client)])
            for name, tensor in model.state_dict().items():
                mean[name].add_(tensor, alpha=1 / task.DRAWN)
        model.load_state_dict(mean)
        tick()


def ours(model, images, labels, args, tick, **options):
    import sdflmq_pso as fl

    def client(site):
        mine = images[task.rows(site.index)], labels[task.rows(site.index)]
        with site.join(model=model) as member:
            for step in member.rounds():
                step.submit(examples=task.train(model, *mine))

    with tempfile.TemporaryDirectory() as out:
        sizes = {"clients": args.clients, "fraction": task.DRAWN / args.clients, "rounds": args.rounds}
        run = fl.run(client=client, **sizes, seed=args.seed, on_round=tick, out=out, quiet=True, **options)
        run.load_into(model)


def pfl(model, images, labels, args, tick):
    """Apple's pfl-research, in one process, as its own examples use it."""
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data.dataset import Dataset
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.data.sampling import get_user_sampler
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel

    class Ticks(TrainingProcessCallback):
        def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
            tick()
            return False, Metrics()

    def data_of(client):
        rows = task.rows(client)[torch.randperm(task.IMAGES)]
        return Dataset((task.scaled(images[rows]), labels[rows]), user_id=str(client))

    model.loss = lambda x, y, eval=False: task.cross_entropy(model(x.float()), y.long())
    model.metrics = lambda x, y, eval=True: {}
    clients = FederatedDataset(data_of, get_user_sampler("random", list(range(args.clients))))
    FederatedAveraging().run(
        NNAlgorithmParams(args.rounds, args.rounds + 1, train_cohort_size=task.DRAWN, val_cohort_size=None),
        SimulatedBackend(clients, None),
        PyTorchModel(model, torch.optim.SGD, torch.optim.SGD(model.parameters(), lr=1.0)),
        NNTrainHyperParams(local_num_epochs=1, local_learning_rate=task.LR, local_batch_size=task.BATCH),
        NNEvalHyperParams(local_batch_size=None),
        callbacks=[Ticks()],
        send_metrics_to_platform=False,
    )


if __name__ == "__main__":
    args, options, ticks = Namespace(**json.loads(sys.argv[1])), {}, []
    torch.set_num_threads(1)
    torch.manual_seed(args.seed)
    random.seed(args.seed)
    model, data = task.network(args.channels), task.load(Path(args.data))
    with ExitStack() as stack:
        if args.system == "dask":
            from distributed import Client

            cluster = Client(n_workers=2, threads_per_worker=2, dashboard_address="127.0.0.1:0")
            options = {"executor": stack.enter_context(cluster).get_executor()}
        system = {"plain": plain, "ours": ours, "dask": ours, "pfl": pfl}[args.system]
        began = time.monotonic()
        system(model, *data, args, lambda *_: ticks.append(time.monotonic()), **options)
        seconds = time.monotonic() - began
    # The last round brings every client the model, so it belongs to the end.
    round = statistics.mean(later - earlier for earlier, later in pairwise(ticks[:-1]))
    print(json.dumps([seconds, ticks[0] - began, round, task.accuracy(model, Path(args.data))]))
