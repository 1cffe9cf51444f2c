"""How each kind of model is trained in torch: its optimiser and its loss."""

import re

import numpy as np
import torch
from torch import Tensor, nn

from sdflmq_pso.tasks.csv.models import Changes, Classes, Model
from sdflmq_pso.tasks.learners.examples import Examples, Splits
from sdflmq_pso.tasks.learners.torch_learner import Loss, Optimiser, TorchLearner, adam, plain_loss
from sdflmq_pso.tasks.learners.torch_network import TorchNetwork

_PRIOR = 12  # 1 over the variance that a forecaster's weights are expected to have
_CLASS_PRIOR = 30  # the most that cost no accuracy on small tables with curved boundaries


def torch_learner(name: str, model: Model, data: Splits, seed: int) -> TorchLearner:
    network = TorchNetwork(model.network)
    loss: Loss = plain_loss
    if isinstance(model, Classes) and "counts" in model.agreed:
        loss = _class_loss(model, data.train, network)
    elif isinstance(model, Changes):
        loss = _change_loss(data.train, network)
    return TorchLearner(name, network, data, model.scores, model.params, seed, _optimiser(model), loss)


def _optimiser(model: Model) -> Optimiser:
    # One default of `lr` serves all kinds, and a sharp boundary needs larger weights than a forecast.
    return (lambda weights, lr: adam(weights, 3 * lr)) if isinstance(model, Classes) else adam


def _class_loss(model: Classes, train: Examples, network: nn.Module) -> Loss:
    """Rare classes weigh more, and a client's own mix of classes is not learnt.

    The second is logit adjustment (Menon et al. 2021) by the ratio of the client's shares to the
    federation's. A class that the client lacks gets no gradient there, so it is not voted away.

    The hidden layers' weights decay, the more the fewer rows there are and the worse they fit. Otherwise
    the network would learn noisy labels by heart, and be far too sure of its answers.
    """
    own = np.bincount(train.truth, minlength=len(model.counts))
    weights = torch.tensor(model.weights * len(train) / (model.weights @ own), dtype=torch.float32)
    shifts = torch.tensor(np.log((own + 1e-9) / model.counts), dtype=torch.float32)
    hidden = [own for name, own in network.named_parameters() if re.match(r"layers.*weight", name)]
    decay = _CLASS_PRIOR / max(int(model.counts.sum()), len(train))

    def loss(outputs: Tensor, truth: Tensor) -> Tensor:
        total = nn.functional.cross_entropy(outputs + shifts, truth.long(), weights, reduction="sum")
        misfit, size = total / len(truth), sum(own.square().sum() for own in hidden)
        return misfit + decay * misfit.detach().clamp(max=0.4) ** 2 * size

    return loss


def _change_loss(train: Examples, network: nn.Module) -> Loss:
    """Errors count in the client's own mean change, and a leap, as when a meter is reset, counts less.

    Weights decay in step with what is left unexplained, as under a Gaussian prior. So a series that is
    mostly noise stays near its last value, where a free network would learn the noise by heart.
    """
    usual = float(np.abs(train.truth).mean()) or 1.0

    def loss(outputs: Tensor, truth: Tensor) -> Tensor:
        misfit = nn.functional.huber_loss(outputs[:, 0] / usual, truth / usual, delta=10)
        weights = torch.cat([weight.flatten() for weight in network.parameters() if weight.ndim > 1])
        return misfit + _PRIOR / len(train) * misfit.detach() * weights.square().sum()

    return loss
