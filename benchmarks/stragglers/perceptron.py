"""Fashion-MNIST (Zalando Research, MIT licence) at 14 x 14, and a perceptron for it in NumPy."""

from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from sdflmq_pso.tasks.mlp.images import find, read_all

DATA = Path("/usr/share/datasets/fashion-mnist")
PIXELS, CLASSES = 196, 10


@cache
def load(part):
    """The images of `train` or `test`, from 0 to 1, and their labels."""
    pixels = read_all(find(DATA, part, "images")).reshape(-1, 14, 2, 14, 2)
    sums = sum(pixels[:, :, row, :, column].astype(np.uint16) for row in (0, 1) for column in (0, 1))
    images = sums.reshape(-1, PIXELS).astype(np.float32) / (4 * 255)
    return images, read_all(find(DATA, part, "labels")).ravel()


def first_model(seed, hidden):
    rng, model = np.random.default_rng(seed), {}
    for layer, (inputs, outputs) in enumerate(pairwise([PIXELS, *hidden, CLASSES])):
        model[f"w{layer}"] = rng.normal(0, (2 / inputs) ** 0.5, (inputs, outputs)).astype(np.float32)
        model[f"b{layer}"] = np.zeros((1, outputs), np.float32)
    return model


def _forward(model, images):
    """Each layer's input, and the logits."""
    inputs = []
    for layer in range(len(model) // 2):
        inputs.append(np.maximum(images, 0) if layer else images)
        images = inputs[-1] @ model[f"w{layer}"] + model[f"b{layer}"]
    return inputs, images


def predict(model, images):
    return _forward(model, images)[1].argmax(-1)


def step(model, images, labels, rate):
    """One step of SGD, in place. With a leading axis on all arrays, several clients take one each."""
    inputs, logits = _forward(model, images)
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    errors = odds / odds.sum(-1, keepdims=True) - (labels[..., None] == np.arange(CLASSES))
    errors *= rate / labels.shape[-1]
    for layer, values in reversed(list(enumerate(inputs))):
        earlier = errors @ model[f"w{layer}"].swapaxes(-1, -2) * (values > 0) if layer else None
        model[f"w{layer}"] -= values.swapaxes(-1, -2) @ errors
        model[f"b{layer}"] -= errors.sum(-2, keepdims=True)
        errors = earlier
