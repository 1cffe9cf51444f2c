"""The tuning paper's second case study (section IV-B): which component fails in the next 24 hours?"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import Mean, Metric
from sdflmq_pso.tasks.base import ClientData, DataError, Learner, Objective, TaskModel
from sdflmq_pso.tasks.learners.examples import KEPT, Array, Examples, Splits, confusion
from sdflmq_pso.tasks.learners.networks import Network, Recurrent
from sdflmq_pso.tasks.learners.numpy_network import NumpyNetwork
from sdflmq_pso.tasks.learners.results import in_classes, likeliest
from sdflmq_pso.tasks.learners.scaling import blurred, moments, pooled, scaled
from sdflmq_pso.tasks.maintenance.machines import MACHINE, SENSORS, TIME, Machine, generate
from sdflmq_pso.tasks.params import Cap, Checked, PublicParams, Rate
from sdflmq_pso.tasks.sources import cached, dealt, group_clients, natural, shard_clients
from sdflmq_pso.tasks.tables.spelling import Spelling, key, settled

if TYPE_CHECKING:
    import pandas as pd

LAGS = HORIZON = 24  # hours
NONE = "none"
LONG_AGO = 120 * 24  # hours after which a replacement counts as old


class MaintenanceParams(PublicParams):
    lr: Rate = 0.01
    windows: Cap = 2048


class Maintenance(Checked[MaintenanceParams]):
    schema = MaintenanceParams
    objective: Objective = ("macro_f1", "max")

    def seats(self, data: Path | None, clients: int | None, params: Mapping[str, Any]) -> list[ClientData]:
        plant = _machines(ClientData("plant", data), self.prepared(params))
        if data is None:
            return shard_clients(None, clients or 5)
        return group_clients(data, [f"machine-{machine.id}" for machine in plant], clients, "machines")

    def survey(self, client: ClientData, params: Mapping[str, Any]) -> dict[str, Any]:
        machines = _machines(client, self.prepared(params))
        seen = np.concatenate([machine.sensors[machine.hours < cuts(machine)[1]] for machine in machines])
        events = [events for machine in machines for events in (machine.failures, machine.replacements)]
        return {
            "sensors": {name: moments(values) for name, values in zip(SENSORS, seen.T, strict=True)},
            "components": sorted({name for own in events for name in own.names}),
            "errors": sorted({name for machine in machines for name in machine.errors.names}),
            "models": sorted({machine.model for machine in machines}),
            **machines[0].spelt,
        }

    def coarse(self, survey: Mapping[str, Any]) -> dict[str, Any]:
        sensors = {name: blurred(own) for name, own in survey["sensors"].items()}
        return {**survey, "sensors": sensors, "skipped": 0}

    def agree(self, surveys: Mapping[str, Mapping[str, Any]], params: Mapping[str, Any]) -> dict[str, Any]:
        def union(what: str) -> list[str]:
            return sorted(
                {name for survey in surveys.values() for name in survey[what]} - {NONE}, key=natural
            )

        if not union("components"):
            raise InputError(
                "no client's tables name a failure or a replacement, so there is nothing to learn"
            )
        return {
            "sensors": {name: pooled(own["sensors"][name] for own in surveys.values()) for name in SENSORS},
            "classes": [NONE, *union("components")],
            "errors": union("errors"),
            "models": union("models"),
            **settled(surveys.values()),
        }

    def assume(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The names and scales of the public set, but for the params `classes` and `ranges`."""
        settings = self.checked(params)
        given = {key(name): scale for name, scale in settings.scales.items()}
        components = set(map(key, settings.classes)) - {NONE} or {f"comp{n}" for n in range(1, 5)}
        return {
            "sensors": {name: given.get(name, {"mean": a, "std": b}) for name, (a, b) in SENSORS.items()},
            "classes": [NONE, *sorted(components, key=natural)],
            "errors": [f"error{n}" for n in range(1, 6)],
            "models": [f"model{n}" for n in range(1, 5)],
        }

    def learner(
        self, client: ClientData, params: Mapping[str, Any], seed: int, agreed: Mapping[str, Any]
    ) -> Learner:
        settings = self.prepared(params)
        from sdflmq_pso.tasks.learners.torch_learner import TorchLearner
        from sdflmq_pso.tasks.learners.torch_network import TorchNetwork

        data = splits(_machines(client, settings), settings, agreed)
        model = TorchNetwork(network(data.train.inputs.shape[1], settings, agreed))
        return TorchLearner(client.name, model, data, _scores, settings, seed)

    def continued(self, live: Mapping[str, Any], agreed: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
        warm = all(live[what] == agreed[what] for what in ("classes", "errors", "models"))
        return {**agreed, "sensors": live["sensors"]} if warm else dict(agreed), warm

    def compare(self, client: ClientData, candidate: TaskModel, live: TaskModel) -> list[dict[str, Metric]]:
        settings = self.prepared(candidate.params)
        machines, outputs = _machines(client, settings), []
        test = splits(machines, settings, candidate.agreed).scored("test", settings)
        if not len(test):
            return [{}, {}]
        for model in (candidate, live):
            windows = _windows(machines, test.targets, model.agreed).at(test.rows)
            own = network(windows.inputs.shape[1], self.checked(model.params), model.agreed)
            outputs.append(NumpyNetwork(own, model.weights).outputs(windows))
        classes = [candidate.agreed["classes"], live.agreed["classes"]]
        return [_scores(own, test) for own in in_classes(outputs, classes)]

    def predict(
        self, path: Path, weights: Mapping[str, Array], params: Mapping[str, Any], agreed: Mapping[str, Any]
    ) -> "pd.DataFrame":
        import pandas as pd

        from sdflmq_pso.tasks.maintenance.plant import read_plant

        settings = self.checked(params)
        folder = path.parent if path.is_file() and "telemetry" in path.name.lower() else path
        machines = read_plant(folder, Spelling.of(settings, agreed), labelled=False)
        hours = np.concatenate([machine.hours for machine in machines])
        examples = _windows(machines, hours, agreed)
        if not len(examples):
            raise InputError(f"no machine in {path} has {LAGS} unbroken hours of telemetry")
        model = network(examples.inputs.shape[1], settings, agreed)
        failures, chances = likeliest(NumpyNetwork(model, weights).outputs(examples), agreed["classes"])
        ids = np.repeat([machine.id for machine in machines], [len(machine.hours) for machine in machines])
        keys = {TIME: examples.truth.astype("datetime64[h]"), MACHINE: ids[examples.rows]}
        return pd.DataFrame(keys | {"predicted_failure": failures, "probability": chances})


def network(inputs: int, params: MaintenanceParams, agreed: Mapping[str, Any]) -> Network:
    return Recurrent(inputs, len(agreed["classes"]), params, pooled=True)


def _machines(client: ClientData, params: MaintenanceParams) -> Sequence[Machine]:
    from sdflmq_pso.tasks.maintenance.plant import read_plant

    if client.data is None:
        return [generate(client.name)]
    return dealt(
        cached(read_plant, client.data, Spelling.of(params)), client.shard, f"machines in {client.data}"
    )


def _scores(outputs: Array, examples: Examples) -> dict[str, Metric]:
    return confusion(outputs, examples) | {"accuracy_none": Mean((examples.truth == 0).sum(), len(examples))}


def cuts(machine: Machine) -> tuple[int, int]:
    """The midnights at which validation and the test begin, the same for all machines of a plant."""
    start, end = machine.span
    validation, test = (int(start + share * (end - start)) // 24 * 24 for share in (KEPT**2, KEPT))
    return validation, test


def labels(machine: Machine, classes: Sequence[str]) -> Array:
    """Each hour's next failure, if it comes within the horizon. Of two in one hour, the first by name."""
    hours, names = machine.failures
    if unknown := set(names) - set(classes):
        raise DataError(
            "a failure ",
            f"({min(unknown)} of machine {machine.id}) ",
            f"is none of {list(classes)}, which under noise the param `classes` sets",
        )
    following = np.searchsorted(hours, machine.hours, side="right")
    soon = np.append(hours, np.inf)[following] <= machine.hours + HORIZON
    return np.where(soon, np.array([*map(classes.index, names), 0])[following], 0)


def features(machine: Machine, agreed: Mapping[str, Any]) -> Array:
    """A row for each hour, from nothing later than that hour."""
    hours, errors, replacements = machine.hours, machine.errors, machine.replacements
    columns = [scaled(machine.sensors[:, at], agreed["sensors"][name]) for at, name in enumerate(SENSORS)]
    # One flag must stand out among a day of noisy readings.
    columns += [4 * np.isin(hours, errors.hours[errors.names == name]) for name in agreed["errors"]]
    for component in agreed["classes"][1:]:
        replaced = np.append(-np.inf, replacements.hours[replacements.names == component])
        since = hours - replaced[np.searchsorted(replaced, hours, side="right") - 1]
        columns.append(np.minimum(since / LONG_AGO, 1) - 0.5)
    facts = [
        np.nan_to_num(machine.age / 20 - 0.5),
        *(0.5 * (machine.model == name) for name in agreed["models"]),
    ]
    return np.column_stack([*columns, np.tile(facts, (len(hours), 1))]).astype(np.float32)


def _windows(machines: Sequence[Machine], targets: Array, agreed: Mapping[str, Any]) -> Examples:
    """Every run of unbroken hours that is long enough, within one machine."""
    whole = []
    for machine in machines:
        ends = np.zeros(len(machine.hours), bool)
        ends[LAGS - 1 :] = machine.hours[LAGS - 1 :] - machine.hours[: 1 - LAGS] == LAGS - 1
        whole.append(ends)
    inputs = np.concatenate([features(machine, agreed) for machine in machines])
    return Examples(inputs, targets, np.flatnonzero(np.concatenate(whole)), LAGS)


def splits(machines: Sequence[Machine], params: MaintenanceParams, agreed: Mapping[str, Any]) -> Splits:
    examples = _windows(
        machines, np.concatenate([labels(own, agreed["classes"]) for own in machines]), agreed
    )
    hours = np.concatenate([machine.hours for machine in machines])[examples.rows]
    (start, end), (validation, test) = machines[0].span, cuts(machines[0])

    def between(first: int, after: int) -> Examples:
        # A label looks ahead, so a window belongs to a period only if its whole horizon does.
        return examples.at(examples.rows[(first <= hours) & (hours + HORIZON < after)])

    train = between(start, validation if params.holdout else test).capped(params.windows)
    return Splits(train, between(validation, test), between(test, end + 1))


TASK = Maintenance()
