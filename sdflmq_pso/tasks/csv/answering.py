"""A trained model's answers to rows. `predict` and a gateway both get theirs here."""

from collections.abc import Mapping

import numpy as np

from sdflmq_pso.tasks.csv.models import Model
from sdflmq_pso.tasks.csv.rows import Rows
from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.learners.numpy_network import NumpyNetwork


class Answerer:
    def __init__(self, model: Model, weights: Mapping[str, Array]) -> None:
        self._model, self._network = model, NumpyNetwork(model.network, weights)

    def answers(self, rows: Rows, asked: Array) -> dict[str, Array]:
        """The added columns for the rows `asked`, with NaN where there is no answer."""
        model, places = self._model, np.flatnonzero(self._model.answerable(rows)[asked])
        if not len(places):
            return {name: np.full(len(asked), np.nan) for name in model.added}
        with np.errstate(all="ignore"):
            examples = model.examples(rows, asked[places])
            found = model.answers(self._network.outputs(examples), examples)
        columns = {
            name: np.full(len(asked), np.nan, own.dtype) for name, own in zip(model.added, found, strict=True)
        }
        for column, own in zip(columns.values(), found, strict=True):
            column[places] = own
        return columns
