"""A client's table as a learner, and as a test of two versions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sdflmq_pso.metrics import Metric
from sdflmq_pso.tasks.base import ClientData, DataError, Learner
from sdflmq_pso.tasks.csv.layout import Layout
from sdflmq_pso.tasks.csv.models import Classes, Model, model_of
from sdflmq_pso.tasks.csv.owned import own_parts
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.csv.parts import Part, check, rows_of
from sdflmq_pso.tasks.csv.splitting import split_of, splits_of
from sdflmq_pso.tasks.learners.examples import Array, split_in_order
from sdflmq_pso.tasks.learners.numpy_network import NumpyNetwork
from sdflmq_pso.tasks.learners.results import in_classes
from sdflmq_pso.tasks.tables.spelling import label


def learner(client: ClientData, params: CsvParams, seed: int, agreed: Mapping[str, Any]) -> Learner:
    from sdflmq_pso.tasks.csv.training import torch_learner

    model, read = model_of(params, agreed), own_parts(client, Layout.to_learn(params, agreed), params)
    splits = splits_of(client, read, agreed["target"], params, *_rule(model))
    parts = [split.part for split in splits]
    check(parts, params, agreed)
    rows = rows_of(parts, model.columns)
    series = [split.rows + start for split, start in zip(splits, rows.starts, strict=True)]
    examples = model.examples(rows, np.concatenate(series), _truth(model, parts))
    data = split_in_order(examples, series, params.holdout, params.windows, [split.cut for split in splits])
    return torch_learner(client.name, model, data, seed)


def compare(
    client: ClientData, versions: Sequence[tuple[CsvParams, Mapping[str, Any], Mapping[str, Array]]]
) -> list[dict[str, Metric]]:
    """The scores of a candidate and the live version, on the rows that are test rows to both."""
    models, weights = [model_of(*own[:2]) for own in versions], [own[2] for own in versions]
    candidate, live = models
    params, target = candidate.params, candidate.agreed["target"]
    layout = Layout.to_learn(params, candidate.agreed).joined(Layout.to_learn(live.params, live.agreed))
    parts = [part.distinct() if candidate.lags else part for part in own_parts(client, layout, params)]
    truth, tables = _truth(candidate, parts), [rows_of(parts, model.columns) for model in models]
    shared = np.ones(len(truth), bool)
    for model, rows in zip(models, tables, strict=True):
        tested = np.zeros(len(rows), bool)
        for part, start in zip(parts, rows.starts, strict=True):
            tested[start + split_of(part, target, model.params, *_rule(model)).test] = True
        shared &= tested & model.answerable(rows)
    if not shared.any():
        return [{}, {}]
    examples = [
        model.examples(rows, np.flatnonzero(shared), truth).capped(params.eval_examples)
        for model, rows in zip(models, tables, strict=True)
    ]
    outputs = [
        NumpyNetwork(model.network, own).outputs(at)
        for model, own, at in zip(models, weights, examples, strict=True)
    ]
    if isinstance(candidate, Classes):
        classes = [[name.casefold() for name in model.agreed["classes"]] for model in models]
        return [candidate.scores(own, examples[0]) for own in in_classes(outputs, classes)]
    return [model.scores(own, at) for model, own, at in zip(models, outputs, examples, strict=True)]


def _rule(model: Model) -> tuple[float | None, Sequence[str]]:
    """The `gap` and the columns `by` which this model's rows are split."""
    return model.agreed.get("gap", np.inf) if model.lags else None, model.agreed.get("split", ())


def _truth(model: Model, parts: Sequence[Part]) -> Array:
    """Each row's target: a number, or the place of its class."""
    columns = [part.rows[model.agreed["target"]] for part in parts]
    if not isinstance(model, Classes):
        return np.concatenate(columns)
    return np.concatenate([_places(own, model.agreed["classes"]) for own in columns])


def _places(values: "pd.Series[Any]", classes: Sequence[str]) -> Array:
    places = {name.casefold(): place for place, name in enumerate(classes)}
    codes, distinct = pd.factorize(values)
    found = np.array([*(places.get(label(value).casefold(), -1) for value in distinct), -1])[codes]
    if len(unknown := values[(found < 0) & values.notna()]):
        where = f"line {unknown.index[0]}: {values.name} "
        raise DataError(where, f"{unknown.iloc[0]!r:.60} ", f"is none of the classes {classes!r:.200}")
    return np.asarray(found)
