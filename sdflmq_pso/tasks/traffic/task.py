"""The tuning paper's first case study: an LSTM forecasts a road sensor's next count of vehicles."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import Metric
from sdflmq_pso.tasks.base import ClientData, DataError, Learner, Objective, TaskModel
from sdflmq_pso.tasks.learners.examples import Array, Examples, Splits, generator, kept, split_in_order
from sdflmq_pso.tasks.learners.networks import Recurrent
from sdflmq_pso.tasks.learners.numpy_network import NumpyNetwork
from sdflmq_pso.tasks.learners.results import rmse
from sdflmq_pso.tasks.learners.scaling import clock, days, scaled
from sdflmq_pso.tasks.params import Cap, Checked, Positive, Rate, Strength, TableParams
from sdflmq_pso.tasks.sources import cached, file_clients, own_files, stem, stretch
from sdflmq_pso.tasks.tables.spelling import Habits, Spelling, settled

if TYPE_CHECKING:
    import pandas as pd

    from sdflmq_pso.tasks.tables.table import Table

TIME, COUNT = "TIMESTAMP", "vehicleCount"
LAGS = 12


class TrafficParams(TableParams):
    lr: Rate = 0.015
    lr_decay: Strength = 0.3
    batch_size: Positive = 256
    windows: Cap = 8192


class Series(NamedTuple):
    name: str
    times: Array
    counts: Array
    spelt: Mapping[str, Any] = {}  # the habits, the markers and the skipped rows of its file

    def scale(self) -> dict[str, float]:
        """From training rows alone. A spread under one vehicle, as of a dead sensor, counts as one."""
        seen = self.counts[: LAGS + kept(len(self.counts) - LAGS)]
        return {"mean": float(seen.mean()), "std": max(float(seen.std()), 1.0)}


class Traffic(Checked[TrafficParams]):
    schema = TrafficParams
    objective: Objective = ("rmse", "min")

    def seats(self, data: Path | None, clients: int | None, params: Mapping[str, Any]) -> list[ClientData]:
        settings = self.prepared(params)
        return file_clients(_files(data, settings) if data else [], clients)

    def survey(self, client: ClientData, params: Mapping[str, Any]) -> dict[str, Any]:
        sensors = _sensors(client, self.prepared(params))
        return {"scales": {own.name: own.scale() for own in sensors}, "files": [own.spelt for own in sensors]}

    def coarse(self, survey: Mapping[str, Any]) -> dict[str, Any]:
        return {"scales": {}, "files": [{**own, "skipped": 0} for own in survey["files"]]}

    def agree(self, surveys: Mapping[str, Mapping[str, Any]], params: Mapping[str, Any]) -> dict[str, Any]:
        """Each sensor has a scale of its own, kept for `predict` where the file's name tells the sensor."""
        pairs = [pair for own in surveys.values() for pair in own["scales"].items()]
        uses = Counter(name for name, _ in pairs)
        scales = {name: scale for name, scale in pairs if uses[name] == 1}
        return {"scales": scales} | settled(file for own in surveys.values() for file in own["files"])

    def assume(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {"scales": {}}

    def for_clients(self, agreed: Mapping[str, Any]) -> dict[str, Any]:
        """A client works out its own sensors' scales, and has no use for the others'."""
        return {}

    def continued(self, live: Mapping[str, Any], agreed: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
        """A sensor's scale is an input that its client works out, so the weights fit tonight's too."""
        return dict(agreed), True

    def learner(
        self, client: ClientData, params: Mapping[str, Any], seed: int, agreed: Mapping[str, Any]
    ) -> Learner:
        settings = self.prepared(params)
        from sdflmq_pso.tasks.learners.torch_learner import TorchLearner
        from sdflmq_pso.tasks.learners.torch_network import TorchNetwork

        data = splits(client, settings)
        model = TorchNetwork(Recurrent(data.train.inputs.shape[1], 1, settings))
        return TorchLearner(client.name, model, data, _scores, settings, seed)

    def compare(self, client: ClientData, candidate: TaskModel, live: TaskModel) -> list[dict[str, Metric]]:
        settings = self.prepared(candidate.params)
        test = splits(client, settings).scored("test", settings)
        networks = [
            NumpyNetwork(Recurrent(test.inputs.shape[1], 1, self.checked(own.params)), own.weights)
            for own in (candidate, live)
        ]
        return [_scores(network.outputs(test), test) for network in networks]

    def predict(
        self,
        path: "Path | pd.DataFrame",
        weights: Mapping[str, Array],
        params: Mapping[str, Any],
        agreed: Mapping[str, Any],
    ) -> "pd.DataFrame":
        import pandas as pd

        settings, scales = self.checked(params), agreed.get("scales", {})
        habits = Habits.shared(map(Habits.of, [agreed, *scales.values()]))
        name, times, counts, _ = series = read_sensor(
            path, Spelling.of(settings, {**agreed, **habits.record()})
        )
        if len(counts) < LAGS:
            raise InputError(f"the table has {len(counts)} readings, but a forecast needs {LAGS}")
        scale = scales.get(name) or series.scale()
        examples = Examples(_inputs(series, scale), counts, np.arange(LAGS - 1, len(counts)), LAGS)
        model = NumpyNetwork(Recurrent(examples.inputs.shape[1], 1, settings), weights)
        forecast = np.full(len(counts), np.nan)
        forecast[examples.rows] = (
            (model.outputs(examples)[:, 0].astype(float) * scale["std"] + scale["mean"]).clip(0).round(3)
        )
        return pd.DataFrame({TIME: times, COUNT: counts, f"next_{COUNT}": forecast}).convert_dtypes()


def _scores(outputs: Array, examples: Examples) -> dict[str, Metric]:
    return {
        "rmse": rmse(outputs[:, 0], examples),
        "rmse_last": rmse(examples.inputs[examples.rows, 0], examples),
    }


def read_sensor(source: "Path | pd.DataFrame", spelling: Spelling) -> Series:
    """The readings in time order, with the first of each repeated time."""
    from sdflmq_pso.tasks.tables.files import parsed, read_table

    series, skipped = parsed(read_table(source, [TIME, COUNT], spelling), _series_of)
    return series._replace(spelt={**series.spelt, "skipped": skipped}) if skipped else series


def _series_of(table: "Table") -> Series:
    if table.find("REPORT_ID") and len(set(table.labels("REPORT_ID")) - {""}) > 1:
        raise InputError(f"{table.path} mixes sensors (see REPORT_ID): give each its own file")
    times, counts = table.times(TIME), table.readings(COUNT)
    if (counts < 0).any():
        raise table.fault(COUNT, counts < 0, "is negative: name it in the param `missing`")
    known = ~np.isnan(counts)
    times, rows = np.unique(times[known], return_index=True)
    name = stem(table.path) if isinstance(table.path, Path) else ""
    return Series(name, times, counts[known][rows], table.habits.record() | {"markers": table.markers})


def generate(name: str) -> Series:
    """Two weeks of Poisson counts, with rush hours on weekdays."""
    rng = generator(name)
    times = np.arange("2024-01-01", "2024-01-15", np.timedelta64(5, "m"), dtype="datetime64[m]")
    days = np.arange(len(times)) / 288
    daytime, morning, evening = (
        np.exp(-(((days % 1 * 24 - hour) / width) ** 2)) for hour, width in ((13, 5), (8, 1), (16.5, 1.5))
    )
    rate = rng.uniform(4, 12) * (0.05 + daytime + (days % 7 < 5) * (1.5 * morning + evening))
    return Series(name, times, rng.poisson(rate).astype(np.float64))


def _files(data: Path, params: TrafficParams) -> list[Path]:
    from sdflmq_pso.tasks.tables.files import tables

    return tables(data, [TIME, COUNT], Spelling.of(params))


def _sensors(client: ClientData, params: TrafficParams) -> list[Series]:
    if client.data is None:
        return [generate(client.name)]
    files, shard = own_files(_files(client.data, params), client.shard)
    sensors = []
    for file in files:
        name, times, counts, spelt = cached(read_sensor, file, Spelling.of(params))
        own = stretch(len(counts), shard)
        if len(counts[own]) < LAGS + 2:
            raise DataError(
                f"{file} gives {client.name} too few readings",
                f" ({len(counts[own])})",
                f": it needs {LAGS + 2}",
            )
        sensors.append(Series(name, times[own], counts[own], spelt))
    return sensors


def _inputs(series: Series, scale: Mapping[str, float]) -> Array:
    """The scale is an input too: busy and quiet roads differ in more than size, and one model serves both."""
    counts = scaled(series.counts, scale)
    road = np.tile([np.log(scale["std"]) - 1.5, scale["mean"] / scale["std"] - 1], (len(counts), 1))
    return np.column_stack(
        [counts, np.sqrt(series.counts / scale["std"]) - 1, road, clock(days(series.times))]
    ).astype(np.float32)


def splits(client: ClientData, params: TrafficParams) -> Splits:
    sensors = _sensors(client, params)
    inputs = np.concatenate([_inputs(series, series.scale()) for series in sensors])
    units = np.concatenate([np.full(len(series.counts), series.scale()["std"]) for series in sensors])
    rows = np.split(np.arange(len(inputs)), np.cumsum([len(series.counts) for series in sensors])[:-1])
    examples = Examples(inputs, np.roll(inputs[:, 0], -1), rows[0], LAGS, units)
    return split_in_order(examples, [own[LAGS - 1 : -1] for own in rows], params.holdout, params.windows)


TASK = Traffic()
