"""A client's table as a learner, and a trained model applied to new rows."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import ClientData, Learner
from sdflmq_pso.tasks.csv.models import model_of
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.csv.parts import Layout, arrange, own_parts, parts_of
from sdflmq_pso.tasks.learners.examples import Array, split_in_order
from sdflmq_pso.tasks.learners.networks import outputs, restored
from sdflmq_pso.tasks.learners.torch_learner import TorchLearner
from sdflmq_pso.tasks.tables.files import read_table
from sdflmq_pso.tasks.tables.spelling import Spelling


def learner(client: ClientData, params: CsvParams, seed: int, agreed: Mapping[str, Any]) -> Learner:
    model, read = model_of(params, agreed), own_parts(client, Layout.agreed(params, agreed), params)
    arranged = arrange(client, read, agreed["target"], params, bool(model.lags), agreed.get("gap", np.inf))
    parts, rows = zip(*arranged, strict=True)
    examples, series = model.examples(parts, rows)
    examples = replace(examples, targets=np.concatenate([model.targets(part) for part in parts]))
    data = split_in_order(examples, series, params.holdout, params.windows)
    network = model.network(examples.inputs.shape[1])
    loss = model.loss(data.train, network)
    return TorchLearner(client.name, network, data, model.scores, params, seed, model.optimiser(), loss)


def predict(
    path: Path, weights: Mapping[str, Array], params: CsvParams, agreed: Mapping[str, Any]
) -> pd.DataFrame:
    model = model_of(params, agreed)
    lags, client = model.lags, params.client if "scales" in agreed else None
    layout = Layout.agreed(params, agreed, target=bool(lags))
    layout = replace(layout, client=client, spelling=Spelling.of(params, agreed))
    table = read_table(path, layout.named, layout.spelling)
    if lags and params.client and table.find(params.client):
        layout = replace(layout, client=params.client)
    parts = [part.distinct() if lags else part for part in parts_of(table, layout)]
    rows = [np.arange(len(part)) for part in parts]
    if lags:
        gap = agreed.get("gap", np.inf)
        rows = [np.flatnonzero(part.unbroken(agreed["target"], lags, gap) >= lags) for part in parts]
    examples, _ = model.examples(parts, rows)
    if not len(examples):
        raise InputError(
            f"{path} has too few rows: a forecast needs {lags} times of one series, without a gap"
        )
    network = restored(model.network(examples.inputs.shape[1]), weights)
    found = model.answers(outputs(network, examples), examples)
    lines = np.concatenate([part.rows.index for part in parts])[examples.rows]
    return pd.concat([table.cells, pd.DataFrame(found, lines).reindex(table.cells.index)], axis=1)
