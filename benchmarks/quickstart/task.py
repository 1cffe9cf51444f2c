"""What both systems are given: a LeNet of the size in Flower's PyTorch quickstart, its data and its training.

The data is Fashion-MNIST (Zalando Research, MIT licence), in even shuffled parts with a fifth held out.
"""

import gzip
import os
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

DATA = Path(os.environ.get("QUICKSTART_DATA", "/usr/share/datasets/fashion-mnist"))
CLIENTS, ROUNDS, IMAGES, SEED = (
    int(os.environ.get(f"QUICKSTART_{name}", default))
    for name, default in {"CLIENTS": 10, "ROUNDS": 3, "IMAGES": 60_000, "SEED": 0}.items()
)


def network():
    torch.manual_seed(SEED)
    features = [nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    features += [nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    return nn.Sequential(
        *features, nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)
    )


def load(index):
    """The training and the test data of one client."""

    def read(kind, header, size):
        with gzip.open(DATA / f"train-{kind}-ubyte.gz") as file:
            return np.frombuffer(file.read(header + IMAGES * size), "u1", offset=header)

    mine = np.array_split(np.random.default_rng(SEED).permutation(IMAGES), CLIENTS)[index]
    images = torch.tensor(read("images-idx3", 16, 784).reshape(-1, 1, 28, 28)[mine]) / 127.5 - 1
    labels, cut = torch.tensor(read("labels-idx1", 8, 1)[mine]).long(), len(mine) * 4 // 5
    return (images[:cut], labels[:cut]), (images[cut:], labels[cut:])


def train(model, data, round):
    """One epoch. The order of the batches is the same under both systems."""
    images, labels = data
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for batch in torch.randperm(len(labels), generator=torch.Generator().manual_seed(round)).split(32):
        optimiser.zero_grad()
        cross_entropy(model(images[batch]), labels[batch]).backward()
        optimiser.step()
    return len(labels)


@torch.no_grad()
def test(model, data):
    images, labels = data
    logits = model(images)
    right = (logits.argmax(1) == labels).float().mean()
    return len(labels), {"loss": cross_entropy(logits, labels).item(), "accuracy": right.item()}
