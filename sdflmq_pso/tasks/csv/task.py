"""The task `csv`: users' own tables, with an LSTM to forecast and a perceptron to classify or regress."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.base import ClientData, Learner, Objective
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.csv.parts import Layout, arrange, groups, own_parts, parts_of
from sdflmq_pso.tasks.csv.survey import agree, survey
from sdflmq_pso.tasks.learners.examples import Array, split_in_order
from sdflmq_pso.tasks.params import Checked
from sdflmq_pso.tasks.sources import cached, file_clients, group_clients
from sdflmq_pso.tasks.tables.files import read_table
from sdflmq_pso.tasks.tables.spelling import Spelling


class Csv(Checked[CsvParams]):
    schema = CsvParams
    objective: Objective = ("error", "min")

    def seats(self, data: Path | None, clients: int | None, params: Mapping[str, Any]) -> list[ClientData]:
        settings = self.checked(params)
        if data is None:
            return file_clients([], clients)
        layout = Layout.asked(settings)
        if not settings.client:
            return file_clients(layout.files(data), clients)
        return group_clients(
            data, [group[0].label for group in cached(groups, data, layout)], clients, "clients"
        )

    def survey(self, client: ClientData, params: Mapping[str, Any]) -> dict[str, Any]:
        return survey(client, self._settings(params, client.data is None))

    def agree(self, surveys: Mapping[str, Mapping[str, Any]], params: Mapping[str, Any]) -> dict[str, Any]:
        return agree(surveys, self._settings(params, True))

    def learner(
        self, client: ClientData, params: Mapping[str, Any], seed: int, agreed: Mapping[str, Any]
    ) -> Learner:
        from sdflmq_pso.tasks.csv.models import model_of
        from sdflmq_pso.tasks.learners.torch_learner import TorchLearner

        settings = self._settings(params, client.data is None)
        model = model_of(settings, agreed)
        read = own_parts(client, Layout.agreed(settings, agreed), settings)
        parts, rows = zip(*arrange(client, read, agreed["target"], settings, bool(model.lags)), strict=True)
        examples, series = model.examples(parts, rows)
        targets = np.concatenate([model.targets(part, client.name) for part in parts])
        data = split_in_order(replace(examples, targets=targets), series, settings.holdout, settings.windows)
        network = model.network(examples.inputs.shape[1])
        return TorchLearner(
            client.name,
            network,
            data,
            model.scores,
            settings,
            seed,
            model.optimiser(),
            model.loss(data.train, network),
        )

    def predict(
        self, path: Path, weights: Mapping[str, Array], params: Mapping[str, Any], agreed: Mapping[str, Any]
    ) -> pd.DataFrame:
        from sdflmq_pso.tasks.csv.models import model_of
        from sdflmq_pso.tasks.learners.networks import outputs, restored

        settings = self._settings(params, True)
        model = model_of(settings, agreed)
        lags, client = model.lags, settings.client if "scales" in agreed else None
        layout = Layout.agreed(settings, agreed, target=bool(lags))
        layout = replace(layout, client=client, spelling=Spelling.of(settings, agreed))
        table = read_table(path, layout.named, layout.spelling)
        if lags and settings.client and table.find(settings.client):
            layout = replace(layout, client=settings.client)
        parts = [part.distinct() if lags else part for part in parts_of(table, layout)]
        examples, _ = model.examples(parts, [np.arange(len(part))[max(lags - 1, 0) :] for part in parts])
        if not len(examples):
            raise InputError(f"{path} has too few rows: a forecast needs {lags} times of one series")
        network = restored(model.network(examples.inputs.shape[1]), weights)
        found = model.answers(outputs(network, examples), parts, examples)
        lines = np.concatenate([part.rows.index for part in parts])[examples.rows]
        return pd.concat([table.cells, pd.DataFrame(found, lines).reindex(table.cells.index)], axis=1)

    def _settings(self, params: Mapping[str, Any], generated: bool) -> CsvParams:
        settings = self.checked(params)
        if generated and not settings.target:
            return settings.model_copy(update={"target": "load", "time": "time"})
        return settings


TASK = Csv()
