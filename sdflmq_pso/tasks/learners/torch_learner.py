"""Local training of a built-in torch model."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.optim.adam import adam as adam_update

from sdflmq_pso.metrics import Metric
from sdflmq_pso.tasks.base import Split, Trained
from sdflmq_pso.tasks.learners.examples import Array, Score, Splits, generator
from sdflmq_pso.tasks.learners.local_training import take_steps
from sdflmq_pso.tasks.learners.weights import draw
from sdflmq_pso.tasks.params import Params

# The classes of torch.optim import the compiler, which costs a slow device longer than a round takes.
Optimiser = Callable[[list[Tensor], float], Callable[[list[Tensor]], None]]
Loss = Callable[[Tensor, Tensor], Tensor]


def sgd(weights: list[Tensor], lr: float) -> Callable[[list[Tensor]], None]:
    def step(gradients: list[Tensor]) -> None:
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.sub_(gradient, alpha=lr)

    return step


def adam(weights: list[Tensor], lr: float) -> Callable[[list[Tensor]], None]:
    means, squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
    counts = [torch.zeros(()) for _ in weights]
    return lambda gradients: adam_update(
        *(weights, gradients, means, squares, [], counts),
        foreach=True,
        amsgrad=False,
        beta1=0.9,
        beta2=0.999,
        lr=lr,
        weight_decay=0,
        eps=1e-8,
        maximize=False,
    )


def plain_loss(predicted: Tensor, truth: Tensor) -> Tensor:
    """Whole-number targets are classes, under cross-entropy; others are fitted by squared error."""
    if truth.is_floating_point():
        return nn.functional.mse_loss(predicted[:, 0], truth)
    return nn.functional.cross_entropy(predicted, truth.long())


@dataclass
class TorchLearner:
    """The optimiser starts afresh each round, so only its number and the global weights decide a round."""

    name: str
    model: nn.Module
    data: Splits
    score: Score
    params: Params
    seed: int
    optimiser: Optimiser = adam
    loss: Loss = plain_loss

    def __post_init__(self) -> None:
        weights: list[Tensor] = list(self.model.parameters())
        draw({name: weight.detach().numpy() for name, weight in self.model.named_parameters()}, self.seed)
        if len(self.data.train):
            # The first step pays for torch's lazy set-up. At a rate of 0 it moves nothing.
            batch = self.data.train.batch(slice(self.params.batch_size))
            self._step(*batch, self.optimiser(weights, 0.0), [])

    def train(self, round: int) -> tuple[int, dict[str, float]]:
        return self.train_until(round, math.inf)[:2]

    def train_until(self, round: int, deadline: float) -> Trained:
        weights: list[Tensor] = list(self.model.parameters())
        anchor = [weight.detach().clone() for weight in weights] if self.params.mu else []
        step = partial(self._step, update=self.optimiser(weights, self.params.rate(round)), anchor=anchor)
        rng = generator(self.name, self.seed, round)
        return take_steps(step, self.data.train, self.params, rng, deadline)

    def evaluate(self, split: Split = "test") -> dict[str, Metric]:
        examples = self.data.scored(split, self.params)
        return self.score(examples.outputs(self._forward, 512), examples) if len(examples) else {}

    def _forward(self, inputs: Array) -> Array:
        with torch.no_grad():
            outputs: Array = self.model(torch.from_numpy(inputs)).numpy()
        return outputs

    def _step(
        self, inputs: Array, targets: Array, update: Callable[[list[Tensor]], None], anchor: list[Tensor]
    ) -> float:
        weights: list[Tensor] = list(self.model.parameters())
        loss = self.loss(self.model(torch.from_numpy(inputs)), torch.from_numpy(targets))
        gradients = list(torch.autograd.grad(loss, weights))
        with torch.no_grad():
            if anchor:
                # FedProx (Li et al. 2020, eq. 2) adds mu/2 * |w - w_global|^2 to the loss. The sum is not
                # made in place, since an LSTM's two biases may share one gradient tensor.
                gradients = [
                    gradient.add(weight - start, alpha=self.params.mu)
                    for gradient, weight, start in zip(gradients, weights, anchor, strict=True)
                ]
            update(gradients)
        return loss.item()
