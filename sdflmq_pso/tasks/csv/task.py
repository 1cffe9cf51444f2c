"""The task `csv`: users' own tables, with an LSTM to forecast and a perceptron to classify or regress."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import Mean, Metric
from sdflmq_pso.tasks.base import Learner, Objective, Seat
from sdflmq_pso.tasks.csv import columns
from sdflmq_pso.tasks.csv.columns import CsvParams
from sdflmq_pso.tasks.csv.parts import Layout, Part, generate, parts_of, read_parts
from sdflmq_pso.tasks.learners.examples import (
    Array,
    Examples,
    Splits,
    confusion,
    generator,
    kept,
    split_in_order,
)
from sdflmq_pso.tasks.learners.results import forecast_scores, likeliest, rmse
from sdflmq_pso.tasks.learners.scaling import unscaled
from sdflmq_pso.tasks.params import Checked
from sdflmq_pso.tasks.sources import (
    cached,
    dealt,
    file_seats,
    group_seats,
    natural,
    seat_files,
    stretch,
    tables,
)
from sdflmq_pso.tasks.tables.table import read_table

if TYPE_CHECKING:
    from torch import nn


class Csv(Checked[CsvParams]):
    schema = CsvParams
    objective: Objective = ("error", "min")

    def seats(self, data: Path | None, clients: int | None, params: Mapping[str, Any]) -> list[Seat]:
        settings = self.checked(params)
        if data is None:
            return file_seats(None, clients)
        layout = Layout.asked(settings)
        if not settings.client:
            return file_seats(data, clients)
        return group_seats(
            data, [group[0].label for group in cached(_groups, data, layout)], clients, "clients"
        )

    def survey(self, seat: Seat, params: Mapping[str, Any]) -> dict[str, Any]:
        settings = self._settings(params, seat.data is None)
        layout = Layout.asked(settings)
        target, parts = layout.judged[0], _parts(seat, layout, settings)
        numeric = all(part.rows[target].dtype.kind == "f" for part in parts)
        forecast = settings.kind == "forecast" or (
            settings.kind == "auto" and bool(settings.time) and numeric
        )
        seen = []
        for part, rows in _arranged(seat, parts, target, settings, forecast):
            train = rows[: kept(len(rows))]
            seen.append(part.rows.iloc[: train[-1] + 2] if forecast else part.rows.iloc[train])
        survey = columns.describe(
            _joined([part.rows for part in parts], seat), _joined(seen, seat), target, settings
        )
        return survey | {"dated": all(part.times.dtype.kind == "M" for part in parts)}

    def agree(self, surveys: Mapping[str, Mapping[str, Any]], params: Mapping[str, Any]) -> dict[str, Any]:
        return columns.settle(surveys, self._settings(params, True))

    def learner(self, seat: Seat, params: Mapping[str, Any], seed: int, agreed: Mapping[str, Any]) -> Learner:
        from sdflmq_pso.tasks.learners.torch_learner import TorchLearner, adam, momentum

        settings = self._settings(params, seat.data is None)
        data = splits(seat, settings, agreed)
        model = _model(data.train, settings, agreed)
        # Adam's steps do not shrink with the gradient, so clients that lack a class would vote it away.
        optimiser = momentum if agreed["kind"] == "classify" else adam
        return TorchLearner(
            seat.name, model, data, partial(_scores, agreed=agreed), settings, seed, optimiser
        )

    def predict(
        self, path: Path, weights: Mapping[str, Array], params: Mapping[str, Any], agreed: Mapping[str, Any]
    ) -> pd.DataFrame:
        from sdflmq_pso.tasks.learners.networks import outputs, restored

        settings, forecast = self._settings(params, True), agreed["kind"] == "forecast"
        layout = replace(Layout.agreed(settings, agreed, target=forecast), client=None)
        table = read_table(path, layout.named, layout.spelling)
        if forecast and settings.client and table.find(settings.client):
            layout = replace(layout, client=settings.client)
        parts = [part.distinct() if forecast else part for part in parts_of(table, layout)]
        lags = settings.lags if forecast else 0
        examples, _ = _examples(
            parts, [np.arange(len(part))[max(lags - 1, 0) :] for part in parts], lags, agreed
        )
        if not len(examples):
            raise InputError(f"{path} has too few rows: a forecast needs {lags} times of one series")
        raw = outputs(restored(_model(examples, settings, agreed), weights), examples)
        name = f"{'next' if forecast else 'predicted'}_{agreed['target']}"
        if agreed["kind"] == "classify":
            found = dict(zip([name, "probability"], likeliest(raw, agreed["classes"]), strict=True))
        else:
            found = {name: unscaled(raw[:, 0], agreed).round(max(0, 4 - int(np.log10(agreed["std"]))))}
        lines = np.concatenate([part.rows.index for part in parts])[examples.rows]
        return pd.concat([table.cells, pd.DataFrame(found, lines).reindex(table.cells.index)], axis=1)

    def _settings(self, params: Mapping[str, Any], generated: bool) -> CsvParams:
        settings = self.checked(params)
        if generated and not settings.target:
            return settings.model_copy(update={"target": "load", "time": "time"})
        return settings


def _groups(data: Path, layout: Layout) -> list[list[Part]]:
    """The parts of all files, by the value of their client column."""
    groups: dict[str, list[Part]] = {}
    for file in tables(data):
        for part in read_parts(file, layout):
            groups.setdefault(part.label.casefold(), []).append(part)
    return [groups[label] for label in sorted(groups, key=natural)]


def _parts(seat: Seat, layout: Layout, params: CsvParams) -> list[Part]:
    if seat.data is None:
        table = generate(seat.name, params)
        if absent := [name for name in layout.named if not table.find(name)]:
            raise InputError(f"{seat.name} has no --data, and generated data has no column {absent[0]!r}")
        return parts_of(table, layout)
    if layout.client:
        groups = cached(_groups, seat.data, layout)
        own = dealt(groups, seat.shard, f"values of {layout.client} in {seat.data}")
        return [part for group in own for part in group]
    files, shard = seat_files(seat.data, seat.shard)
    parts = [part for file in files for part in cached(read_parts, file, layout)]
    if shard and (params.time or params.kind == "forecast"):
        return [parts[0].at(stretch(len(parts[0]), shard))]
    return [parts[0].at(slice(shard.index, None, shard.count))] if shard else parts


def _joined(frames: Sequence[pd.DataFrame], seat: Seat) -> pd.DataFrame:
    """The columns that all the frames have. One that is empty in a file takes its type from the others."""
    joined = pd.concat(frames, join="inner", ignore_index=True)
    for name in joined.columns:
        if len({frame[name].dtype.kind == "f" for frame in frames if frame[name].count()}) > 1:
            raise InputError(f"column {name!r} is text in some files of {seat.name} and numbers in others")
    return joined


def _arranged(
    seat: Seat, parts: Sequence[Part], target: str, params: CsvParams, forecast: bool
) -> list[tuple[Part, Array]]:
    """Each part with the rows that have an answer, in the order in which they are split."""
    arranged = []
    for part in map(Part.distinct, parts) if forecast else parts:
        rows = np.flatnonzero(part.rows[target].notna())
        if forecast:
            rows = rows[rows >= params.lags] - 1
        elif not params.time:
            # Files are often sorted by class or by size, and their last rows would be no fair test.
            rows = generator("order").permutation(rows)
        if len(rows):
            arranged.append((part, rows))
    if not arranged:
        after = f" after its first {params.lags} (the param `lags`)" if forecast else ""
        raise InputError(f"{seat.name} has no row with a value of {target!r}{after} in {seat.data}")
    return arranged


def _examples(
    parts: Sequence[Part], rows: Sequence[Array], lags: int, agreed: Mapping[str, Any]
) -> tuple[Examples, list[Array]]:
    """The parts end to end, as yet without targets, and where each one's `rows` now are."""
    for part in parts:
        if agreed["dated"] and part.times.dtype.kind != "M":
            raise InputError(
                f"the time column of {part.label} holds plain numbers, but the model needs dates"
            )
    starts = np.cumsum([0, *map(len, parts)])
    series = [own + start for own, start in zip(rows, starts, strict=False)]
    inputs = np.concatenate([columns.inputs(part.rows, part.times, agreed) for part in parts])
    return Examples(
        inputs, np.zeros(len(inputs)), np.concatenate(series), lags, agreed.get("std", 1.0)
    ), series


def splits(seat: Seat, params: CsvParams, agreed: Mapping[str, Any]) -> Splits:
    forecast = agreed["kind"] == "forecast"
    read = _parts(seat, Layout.agreed(params, agreed), params)
    parts, rows = zip(*_arranged(seat, read, agreed["target"], params, forecast), strict=True)
    examples, series = _examples(parts, rows, params.lags if forecast else 0, agreed)
    targets = np.concatenate([columns.targets(part.rows, agreed, seat.name) for part in parts])
    return split_in_order(replace(examples, targets=targets), series, params.holdout, params.windows)


def _model(examples: Examples, params: CsvParams, agreed: Mapping[str, Any]) -> "nn.Module":
    from sdflmq_pso.tasks.learners.networks import Perceptron, Recurrent

    network = Recurrent if agreed["kind"] == "forecast" else Perceptron
    return network(examples.inputs.shape[1], len(agreed.get("classes", [None])), params)


def _scores(outputs: Array, examples: Examples, agreed: Mapping[str, Any]) -> dict[str, Metric]:
    """`error` is the RMSE, or the share of wrong answers with every class weighing the same."""
    if agreed["kind"] == "classify":
        weights = 1 / np.maximum(agreed["counts"], 1)[examples.truth]
        wrong = weights[outputs.argmax(axis=1) != examples.truth]
        return confusion(outputs, examples) | {"error": Mean(wrong.sum(), weights.sum())}
    if agreed["kind"] == "forecast":
        scores = forecast_scores(outputs, examples)
    else:
        scores = {"rmse": rmse(outputs[:, 0], examples), "rmse_mean": rmse(np.zeros(len(examples)), examples)}
    return scores | {"error": scores["rmse"]}


TASK = Csv()
