"""Three networks, each trained on ten skewed shares of Fashion-MNIST (Zalando Research, MIT licence)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn

from sdflmq_pso import partition
from sdflmq_pso.tasks.mlp.images import find, read_all

DATA = Path("/usr/share/datasets/fashion-mnist")
CLIENTS, DIRICHLET = 10, 0.5


def perceptron(neurons):
    layers = [nn.Linear(*sizes) for sizes in pairwise([784, neurons, neurons, 10])]
    return nn.Sequential(nn.Flatten(), layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])


def convolutional():
    def block(before, after):
        return nn.Conv2d(before, after, 3, stride=2, padding=1), nn.BatchNorm2d(after), nn.ReLU()

    blocks = [layer for sizes in pairwise([1, 16, 32, 64]) for layer in block(*sizes)]
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(1024, 32), nn.ReLU(), nn.Linear(32, 10))


@cache
def load(part):
    images, labels = (torch.tensor(read_all(find(DATA, part, kind))) for kind in ("images", "labels"))
    return images.reshape(-1, 1, 28, 28), labels.ravel().long()


@dataclass(frozen=True)
class Case:
    """The clients share the first `images`, and each trains for one epoch a round."""

    title: str
    network: Callable[[], nn.Module]
    optimiser: Callable[..., torch.optim.Optimizer]
    images: int
    batch: int
    rounds: int

    def first_model(self, seed):
        torch.manual_seed(seed)
        return self.network()

    def shares(self, seed):
        images, labels = (column[: self.images] for column in load("train"))
        rows = partition(labels, CLIENTS, DIRICHLET, seed)
        return [(images[own] / 255, labels[own]) for own in rows]

    def train(self, model, share, round):
        images, labels = share
        optimiser = self.optimiser(model.train().parameters())
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(round))
        for batch in order.tensor_split(-(-len(labels) // self.batch)):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimiser.step()
        return len(labels)

    @torch.no_grad()
    def accuracy(self, weights):
        """In percent of the 10,000 test images."""
        model, (images, labels) = self.network().eval(), load("test")
        model.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
        guesses = torch.cat([model(part / 255).argmax(1) for part in images.split(500)])
        return 100 * (guesses == labels).double().mean().item()


SGD, ADAM = partial(torch.optim.SGD, lr=0.1), partial(torch.optim.Adam, lr=1e-3, fused=True)
CASES = {
    "small": Case("perceptron, SGD", partial(perceptron, 200), SGD, 15_000, 32, 30),
    "large": Case("perceptron, Adam", partial(perceptron, 1000), ADAM, 6_000, 64, 30),
    "convolutional": Case("convolutional, with BatchNorm", convolutional, SGD, 6_000, 32, 20),
}
