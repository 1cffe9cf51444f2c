"""What every system is given: Fashion-MNIST in parts of one size, a LeNet and its training."""

import gzip
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

DRAWN, IMAGES, BATCH, LR = 50, 60, 20, 0.1


def network(channels):
    """With 6 channels it has 61,706 values, and with 2 it has 7,174."""
    c = channels
    features = [nn.Conv2d(1, c, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    features += [nn.Conv2d(c, c * 8 // 3, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    layers = [nn.Linear(c * 8 // 3 * 25, 20 * c), nn.ReLU(), nn.Linear(20 * c, 14 * c), nn.ReLU()]
    return nn.Sequential(*features, *layers, nn.Linear(14 * c, 10))


def load(folder: Path, part="train"):
    """The images stay bytes until a batch needs them."""

    def read(kind, header):
        with gzip.open(folder / f"{part}-{kind}-ubyte.gz") as file:
            return torch.tensor(np.frombuffer(file.read(), "u1", offset=header))

    return read("images-idx3", 16).reshape(-1, 1, 28, 28), read("labels-idx1", 8).long()


def rows(client):
    """Past 1,000 clients the parts repeat, so that a client's work stays the same."""
    return torch.arange(IMAGES) * 1000 + client % 1000


def scaled(images):
    return images / 127.5 - 1


def train(model, images, labels):
    """One epoch."""
    optimiser = torch.optim.SGD(model.parameters(), lr=LR)
    for batch in torch.randperm(len(labels)).split(BATCH):
        optimiser.zero_grad()
        cross_entropy(model(scaled(images[batch])), labels[batch]).backward()
        optimiser.step()
    return len(labels)


@torch.no_grad()
def accuracy(model, folder):
    images, labels = load(folder, "t10k")
    guesses = torch.cat([model(scaled(some)).argmax(1) for some in images.split(200)])
    return (guesses == labels).float().mean().item()
