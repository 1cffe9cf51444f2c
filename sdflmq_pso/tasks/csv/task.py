"""The task `csv`: users' own tables. Imports are late, as a coordinator needs no pandas or torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sdflmq_pso.errors import require_extras
from sdflmq_pso.metrics import Metric
from sdflmq_pso.tasks.base import ClientData, Learner, Objective, TaskModel
from sdflmq_pso.tasks.csv.agree import agree, assume
from sdflmq_pso.tasks.csv.anomaly import agree as anomaly
from sdflmq_pso.tasks.csv.continuing import continued
from sdflmq_pso.tasks.csv.layout import Layout
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.params import Checked
from sdflmq_pso.tasks.sources import cached, file_clients, group_clients
from sdflmq_pso.tasks.tables.spelling import key

if TYPE_CHECKING:
    import pandas as pd


class Csv(Checked[CsvParams]):
    schema = CsvParams
    objective: Objective = ("error", "min")

    def seats(self, data: Path | None, clients: int | None, params: Mapping[str, Any]) -> list[ClientData]:
        settings = self.prepared(params)
        from sdflmq_pso.tasks.csv.owned import files_of, groups

        if data is None:
            return file_clients([], clients)
        layout = Layout.asked(settings)
        if not layout.client:
            return file_clients(files_of(data, layout), clients)
        labels = [group[0].label for group in cached(groups, data, layout)]
        return group_clients(data, labels, clients, "clients")

    def survey(self, client: ClientData, params: Mapping[str, Any]) -> dict[str, Any]:
        settings = _completed(self.prepared(params), client.generated, client.source is not None)
        from sdflmq_pso.tasks.csv import survey
        from sdflmq_pso.tasks.csv.anomaly import learning

        return (learning.survey if settings.kind == "anomaly" else survey.survey)(client, settings)

    def coarse(self, survey: Mapping[str, Any]) -> dict[str, Any]:
        from sdflmq_pso.tasks.csv.survey import coarse

        return coarse(survey)

    def agree(self, surveys: Mapping[str, Mapping[str, Any]], params: Mapping[str, Any]) -> dict[str, Any]:
        settings = _completed(self.checked(params))
        return (anomaly.agree if settings.kind == "anomaly" else agree)(surveys, settings)

    def assume(self, params: Mapping[str, Any]) -> dict[str, Any]:
        settings = _completed(self.checked(params))
        return (anomaly.assume if settings.kind == "anomaly" else assume)(settings)

    def learner(
        self, client: ClientData, params: Mapping[str, Any], seed: int, agreed: Mapping[str, Any]
    ) -> Learner:
        settings = _completed(
            self.prepared(params), client.generated, agreed.get("topics", client.source is not None)
        )
        from sdflmq_pso.tasks.csv.anomaly.learning import AnomalyLearner
        from sdflmq_pso.tasks.csv.learning import learner

        if settings.kind == "anomaly":
            return AnomalyLearner(client, settings, agreed)
        return learner(client, settings, seed, agreed)

    def predict(
        self,
        table: "Path | pd.DataFrame",
        weights: Mapping[str, Array],
        params: Mapping[str, Any],
        agreed: Mapping[str, Any],
    ) -> "pd.DataFrame":
        from sdflmq_pso.tasks.csv.predicting import predict

        return predict(table, weights, self._trained_with(params, agreed), agreed)

    continued = staticmethod(continued)

    def question(self, model: TaskModel) -> object:
        return (
            model.agreed["kind"],
            key(model.agreed["target"] or ""),
            model.agreed.get("unit"),
            model.agreed["dated"],
        )

    def compare(self, client: ClientData, candidate: TaskModel, live: TaskModel) -> list[dict[str, Metric]]:
        from sdflmq_pso.tasks.csv import learning
        from sdflmq_pso.tasks.csv.anomaly import learning as watching

        both = [
            (self._trained_with(own.params, own.agreed), own.agreed, own.weights) for own in (candidate, live)
        ]
        return (watching.compare if candidate.agreed["kind"] == "anomaly" else learning.compare)(client, both)

    def prepared(self, given: Mapping[str, Any]) -> CsvParams:
        if given.get("kind") != "anomaly":
            return super().prepared(given)
        require_extras("this task", "tables")
        return self.checked(given)

    def _trained_with(self, params: Mapping[str, Any], agreed: Mapping[str, Any]) -> CsvParams:
        return _completed(self.checked(params), agreed.get("generated", True), agreed.get("topics", False))


def _completed(params: CsvParams, generated: bool = True, topics: bool = False) -> CsvParams:
    """With what goes without saying: that readings have a time, and the columns of the generated table."""
    if topics:
        return params.model_copy(update={"time": params.time or "time"})
    if params.target or params.kind == "anomaly" or not generated:
        return params
    columns = {"ranges": ("load:0:100", "outside:-10:20"), "categories": ("state",), "classes": ()}
    columns |= {"classes": ("high", "low")} if params.kind == "classify" else {}
    return params.model_copy(update={"target": "load", "time": "time", **columns})


TASK = Csv()
