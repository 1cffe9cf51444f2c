"""Each built-in task from raw readings to its answer. The tests hold every graph against `predict`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.csv.models import FARTHEST, Changes, Classes, hashes, model_of, size_of
from sdflmq_pso.tasks.csv.params import CsvParams
from sdflmq_pso.tasks.export.graph import Graph, Value, side_by_side
from sdflmq_pso.tasks.export.networks import applied, clock, cycles, repeated, scaled
from sdflmq_pso.tasks.hashing import WORD, hash_of
from sdflmq_pso.tasks.learners.examples import Array
from sdflmq_pso.tasks.learners.networks import Perceptron, Recurrent
from sdflmq_pso.tasks.maintenance import task as machines
from sdflmq_pso.tasks.maintenance.machines import SENSORS
from sdflmq_pso.tasks.mlp.task import MlpParams
from sdflmq_pso.tasks.saved import SavedModel
from sdflmq_pso.tasks.traffic import task as roads


def _width(run: SavedModel) -> int:
    """The inputs of the saved network's first layer."""
    return int(run.weights["lstm.weight_ih_l0" if "head.bias" in run.weights else "layers.0.weight"].shape[1])


def _one_hot(labels: Value, known: Sequence[int], buckets: int = WORD) -> Value:
    return labels.lookup(known, np.eye(len(known) + 1, len(known), dtype=np.float32), buckets)


def _classes(
    graph: Graph, name: str, logits: Value, classes: Sequence[Any], weights: Array | int = 1
) -> None:
    best = logits.then("ArgMax", axis=1, keepdims=0, gives=np.int64)
    if isinstance(classes[0], str):
        places = {"keys_int64s": list(range(len(classes))), "values_strings": list(classes)}
        best = best.then("LabelEncoder", gives=object, **places)
    graph.output(name, best)
    graph.output("probabilities", (logits - np.log(weights)).then("Softmax"), len(classes))


def mlp(graph: Graph, run: SavedModel) -> None:
    pixels, classes = graph.input("pixels", np.float32, run.agreed["pixels"]), run.agreed["classes"]
    network = Perceptron(run.agreed["pixels"], classes, MlpParams(**run.params))
    _classes(graph, "predicted_label", applied(network, run.weights, (pixels - 64) / 128), range(classes))


def traffic(graph: Graph, run: SavedModel) -> None:
    counts = graph.input(roads.COUNT, np.float32, roads.LAGS)
    seconds = graph.input(roads.TIME, np.int64, roads.LAGS)
    mean, std = (graph.input(name, np.float32).along("Unsqueeze", 1) for name in ("mean", "std"))
    road = side_by_side([(std.log() - 1.5).column(), (mean / std - 1).column()])
    own = [((counts - mean) / std).column(), ((counts / std).then("Sqrt") - 1).column()]
    windows = side_by_side([*own, repeated(road, roads.LAGS), clock(seconds)])
    network = Recurrent(_width(run), 1, roads.TrafficParams(**run.params))
    graph.output(f"next_{roads.COUNT}", (applied(network, run.weights, windows) * std + mean).relu()[:, 0])


def maintenance(graph: Graph, run: SavedModel) -> None:
    agreed, hours = run.agreed, machines.LAGS
    sensors, markers = (
        {name: graph.input(name, np.float32, hours) for name in SENSORS},
        agreed.get("markers", {}),
    )
    columns = [scaled(own, agreed["sensors"][name], markers.get(name, ())) for name, own in sensors.items()]
    if agreed["errors"]:
        columns.append(graph.input("errors", np.float32, hours, len(agreed["errors"])) * 4)
    since = graph.input("hours_since_replaced", np.float32, hours, len(agreed["classes"]) - 1)
    age = scaled(graph.input("age", np.float32), {"mean": 10, "std": 20})
    model = _one_hot(graph.input("model", object), list(map(hash_of, agreed["models"])))
    facts = repeated(side_by_side([age, model * 0.5]).along("Unsqueeze", 1), hours)
    windows = side_by_side([*columns, (since / machines.LONG_AGO).then("Min", 1) - 0.5, facts])
    network = machines.network(_width(run), machines.MaintenanceParams(**run.params), agreed)
    _classes(graph, "predicted_failure", applied(network, run.weights, windows), agreed["classes"])


def csv(graph: Graph, run: SavedModel) -> None:
    if run.agreed["kind"] == "anomaly":
        raise InputError("kind=anomaly cannot be exported: it goes on learning from each series it watches")
    agreed, target, model = run.agreed, run.agreed["target"], model_of(CsvParams(**run.params), run.agreed)
    shape, changes = [model.lags] if model.lags else [], isinstance(model, Changes)
    columns = [_feature(graph, feature, shape, agreed) for feature in agreed["features"]]
    timed = agreed.get("cycles", agreed["dated"])
    seconds = [graph.input(run.params["time"] or "time", np.int64, *shape)] if timed else []
    columns += [cycles(own, agreed["cycles"]) if changes else clock(own) for own in seconds]
    offset, unit = agreed.get("mean"), agreed.get("std")
    if model.lags:
        past = graph.input(target, np.float64, *shape)
        columns.insert(0, scaled(past, agreed))
    if changes:
        offset, unit = past[:, -1], agreed["change"]
        steps = (past - side_by_side([past[:, :1], past])[:, :-1]) / unit
        columns = [steps.column(), side_by_side(columns).then("Clip", -FARTHEST, FARTHEST)]
    if scales := agreed.get("scales"):
        rows = [[scale["mean"], scale["std"], *size_of(scale, agreed)] for scale in scales.values()]
        own = graph.input(run.params["client"], object).lookup([*map(hash_of, scales)], [*rows, [np.nan] * 4])
        offset, unit, columns = own[:, 0], own[:, 1], [*columns, own[:, 2:].astype(np.float32)]
    outputs = applied(model.network, run.weights, side_by_side(columns))
    if isinstance(model, Classes):
        _classes(graph, f"predicted_{target}", outputs, agreed["classes"], model.weights)
        return
    value = outputs[:, 0].astype(np.float64) * unit + offset
    if sign := agreed.get("sign"):
        crossed = ((value * 0 + offset) * sign).then("Less", 0, gives=bool)
        value = value.unless((value * sign).then("Less", 0, gives=bool), 0).unless(crossed, value)
    graph.output(f"{'next' if model.lags else 'predicted'}_{target}", value)


def _feature(
    graph: Graph, feature: Mapping[str, Any], shape: Sequence[int], agreed: Mapping[str, Any]
) -> Value:
    name = feature["name"]
    if "buckets" in feature:
        return _one_hot(graph.input(name, object, *shape), hashes(feature), feature["buckets"])
    return scaled(graph.input(name, np.float64, *shape), feature, agreed.get("markers", {}).get(name, ()))


GRAPHS: dict[str, Callable[[Graph, SavedModel], None]] = {
    task.__name__: task for task in (csv, maintenance, mlp, traffic)
}
