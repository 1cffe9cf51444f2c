"""The placement paper's perceptron of 1.8 million parameters, on MNIST-format images."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import Metric
from sdflmq_pso.tasks.base import ClientData, DataError, Learner, Objective, Shard, TaskModel
from sdflmq_pso.tasks.learners.examples import Array, Examples, Splits, confusion, generator, kept
from sdflmq_pso.tasks.learners.networks import Perceptron
from sdflmq_pso.tasks.learners.numpy_learner import NumpyLearner
from sdflmq_pso.tasks.learners.numpy_network import NumpyNetwork
from sdflmq_pso.tasks.learners.results import in_classes, likeliest
from sdflmq_pso.tasks.mlp import images
from sdflmq_pso.tasks.params import Checked, Layers, Neurons, Params, Rate
from sdflmq_pso.tasks.sources import cached, shard_clients

if TYPE_CHECKING:
    import pandas as pd

_GENERATED = {"train": 640, "test": 200}  # images of each client


class MlpParams(Params):
    layers: Layers = 2
    neurons: Neurons = 1000
    lr: Rate = 0.1
    alpha: Rate | None = None
    # Under noise, where no client tells what its files hold.
    pixels: Annotated[int, Field(ge=1, le=1 << 18)] | None = None
    classes: Annotated[int, Field(ge=2, le=256)] | None = None


class Mlp(Checked[MlpParams]):
    schema = MlpParams
    objective: Objective = ("accuracy", "max")

    def seats(self, data: Path | None, clients: int | None, params: Mapping[str, Any]) -> list[ClientData]:
        _form(data)
        return shard_clients(data, clients or 10)

    def survey(self, client: ClientData, params: Mapping[str, Any]) -> dict[str, Any]:
        return _form(client.data)

    def agree(self, surveys: Mapping[str, Mapping[str, Any]], params: Mapping[str, Any]) -> dict[str, Any]:
        pixels = {survey["pixels"]: name for name, survey in surveys.items()}
        if len(pixels) > 1:
            sizes = ", ".join(f"{count} at {name}" for count, name in pixels.items())
            raise InputError(f"the clients' images differ in their number of pixels: {sizes}")
        return {"pixels": min(pixels), "classes": max(survey["classes"] for survey in surveys.values())}

    def assume(self, params: Mapping[str, Any]) -> dict[str, Any]:
        settings = self.checked(params)
        return {"pixels": settings.pixels or images.SIDE**2, "classes": settings.classes or images.CLASSES}

    def learner(
        self, client: ClientData, params: Mapping[str, Any], seed: int, agreed: Mapping[str, Any]
    ) -> Learner:
        settings, own = self.checked(params), _form(client.data)
        if own["pixels"] != agreed["pixels"] or own["classes"] > agreed["classes"]:
            raise DataError(
                f"{client.name} has images that do not fit",
                f" ({own['classes']} classes of {own['pixels']} pixels)",
                f": the federation's model takes {agreed['classes']} of {agreed['pixels']}, "
                "which under noise the params `classes` and `pixels` set",
            )
        if find_spec("torch") is None:
            data = splits(client, settings, streamed=True)
            return NumpyLearner(client.name, data, agreed["classes"], settings, seed)
        from sdflmq_pso.tasks.learners.torch_learner import TorchLearner, sgd
        from sdflmq_pso.tasks.learners.torch_network import TorchNetwork

        model = TorchNetwork(Perceptron(agreed["pixels"], agreed["classes"], settings))
        return TorchLearner(client.name, model, splits(client, settings), confusion, settings, seed, sgd)

    def predict(
        self, path: Path, weights: Mapping[str, Array], params: Mapping[str, Any], agreed: Mapping[str, Any]
    ) -> "pd.DataFrame":
        import pandas as pd

        pixels = images.read_all(path)
        if pixels.shape[1] != agreed["pixels"]:
            raise InputError(f"{path} has images of {pixels.shape[1]} pixels, not {agreed['pixels']}")
        model = self._trained(params, agreed, weights)
        rows = np.arange(len(pixels))
        labels, chances = likeliest(model.outputs(Examples(pixels, rows, rows)), range(agreed["classes"]))
        return pd.DataFrame({"image": rows, "predicted_label": labels, "probability": chances})

    def question(self, model: TaskModel) -> object:
        return model.agreed["pixels"]

    def compare(self, client: ClientData, candidate: TaskModel, live: TaskModel) -> list[dict[str, Metric]]:
        settings, models = self.checked(candidate.params), (candidate, live)
        test = _examples(client, "test", settings.alpha, streamed=True).capped(settings.eval_examples)
        if not len(test):
            return [{}, {}]
        outputs = [self._trained(own.params, own.agreed, own.weights).outputs(test) for own in models]
        classes = [range(own.agreed["classes"]) for own in models]
        return [confusion(own, test) for own in in_classes(outputs, classes)]

    def _trained(
        self, params: Mapping[str, Any], agreed: Mapping[str, Any], weights: Mapping[str, Array]
    ) -> NumpyNetwork:
        return NumpyNetwork(Perceptron(agreed["pixels"], agreed["classes"], self.checked(params)), weights)


def _form(data: Path | None) -> dict[str, int]:
    if data is None:
        return {"pixels": images.SIDE**2, "classes": images.CLASSES}
    pixels = {images.size(images.find(data, part, "images"))[1] for part in _GENERATED}
    if len(pixels) > 1:
        raise InputError(f"the training and test images in {data} differ in size")
    classes = 1 + max(int(cached(images.read_labels, data, part).max()) for part in _GENERATED)
    return {"pixels": pixels.pop(), "classes": classes}


def splits(client: ClientData, params: MlpParams, streamed: bool = False) -> Splits:
    """A `streamed` client holds its own shard alone. Others share one copy of the files in a process."""
    train, test = (_examples(client, part, params.alpha, streamed) for part in _GENERATED)
    cut = kept(len(train))
    return Splits(train.at(train.rows[:cut]) if params.holdout else train, train.at(train.rows[cut:]), test)


def _examples(client: ClientData, part: str, alpha: float | None, streamed: bool) -> Examples:
    shard = client.shard or Shard()
    if client.data is None:
        labels = (np.arange(_GENERATED[part] * shard.count) % images.CLASSES).astype(np.uint8)
        rng = generator(f"{client.name}/{part}")
        labels = rng.permutation(labels[images.shard_rows(labels, shard, alpha)])
        return Examples(images.generate(labels, rng), labels, np.arange(len(labels)))
    labels, path = cached(images.read_labels, client.data, part), images.find(client.data, part, "images")
    # Shuffled, so that the validation rows hold every class even when the file is sorted by label.
    rows = images.shard_rows(labels, shard, alpha)
    order = generator("order").permutation(len(rows))
    if streamed:
        return Examples(cached(_own_images, path, rows.astype(np.int64).tobytes()), labels[rows], order)
    return Examples(cached(images.read_all, path), labels, rows[order])


def _own_images(path: Path, rows: bytes) -> Array:
    return images.read_rows(path, np.frombuffer(rows, np.int64))


TASK = Mlp()
