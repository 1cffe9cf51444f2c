"""Each built-in task from raw readings to its answer. The tests hold every graph against `predict`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sdflmq_pso.tasks.csv.inputs import FARTHEST, size_of
from sdflmq_pso.tasks.export import networks
from sdflmq_pso.tasks.export.graph import Graph, Value, side_by_side
from sdflmq_pso.tasks.export.networks import clock, perceptron, recurrent, repeated, scaled
from sdflmq_pso.tasks.maintenance import task as machines
from sdflmq_pso.tasks.maintenance.machines import SENSORS
from sdflmq_pso.tasks.saved import SavedModel
from sdflmq_pso.tasks.traffic import task as roads


def _one_hot(labels: Value, known: Sequence[str]) -> Value:
    return labels.lookup(known, np.eye(len(known) + 1, len(known), dtype=np.float32))


def _classes(graph: Graph, name: str, logits: Value, classes: Sequence[Any]) -> None:
    best = logits.then("ArgMax", axis=1, keepdims=0, gives=np.int64)
    if isinstance(classes[0], str):
        places = {"keys_int64s": list(range(len(classes))), "values_strings": list(classes)}
        best = best.then("LabelEncoder", gives=object, **places)
    graph.output(name, best)
    graph.output("probabilities", logits.then("Softmax"), len(classes))


def mlp(graph: Graph, run: SavedModel) -> None:
    pixels = graph.input("pixels", np.float32, run.agreed["pixels"])
    logits = perceptron((pixels - 64) / 128, run.weights, run.params["layers"])
    _classes(graph, "predicted_label", logits, range(run.agreed["classes"]))


def traffic(graph: Graph, run: SavedModel) -> None:
    counts, seconds = (
        graph.input(roads.COUNT, np.float32, roads.LAGS),
        graph.input(roads.TIME, np.int64, roads.LAGS),
    )
    mean, std = (graph.input(name, np.float32).along("Unsqueeze", 1) for name in ("mean", "std"))
    road = side_by_side([(std.then("Log") - 1.5).column(), (mean / std - 1).column()])
    own = [((counts - mean) / std).column(), ((counts / std).then("Sqrt") - 1).column()]
    windows = side_by_side([*own, repeated(road, roads.LAGS), clock(seconds)])
    forecast = recurrent(windows, run.weights, run.params["layers"]) * std + mean
    graph.output(f"next_{roads.COUNT}", forecast.then("Relu").take(1, 0))


def maintenance(graph: Graph, run: SavedModel) -> None:
    agreed, hours = run.agreed, machines.LAGS
    columns = [scaled(graph.input(name, np.float32, hours), agreed["sensors"][name]) for name in SENSORS]
    if agreed["errors"]:
        columns.append(graph.input("errors", np.float32, hours, len(agreed["errors"])) * 4)
    since = graph.input("hours_since_replaced", np.float32, hours, len(agreed["classes"]) - 1)
    age = scaled(graph.input("age", np.float32), {"mean": 10, "std": 20})
    facts = side_by_side([age, _one_hot(graph.input("model", object), agreed["models"]) * 0.5])
    columns += [
        (since / machines.LONG_AGO).then("Min", 1) - 0.5,
        repeated(facts.along("Unsqueeze", 1), hours),
    ]
    logits = recurrent(side_by_side(columns), run.weights, run.params["layers"], pooled=True)
    _classes(graph, "predicted_failure", logits, agreed["classes"])


def csv(graph: Graph, run: SavedModel) -> None:
    agreed, target = run.agreed, run.agreed["target"]
    shape = [run.params["lags"]] if agreed["kind"] == "forecast" else []
    columns = [_feature(graph, feature, shape) for feature in agreed["features"]]
    timed = agreed.get("cycles", agreed["dated"])
    seconds = graph.input(run.params["time"] or "time", np.int64, *shape) if timed else None
    if agreed.get("model") == "changes":
        graph.output(f"next_{target}", _changed(graph, run, columns, seconds))
        return
    columns += [clock(seconds)] if seconds else []
    if agreed["kind"] == "forecast":
        own_past = scaled(graph.input(target, np.float64, *shape), agreed)
        forecast = recurrent(side_by_side([own_past, *columns]), run.weights, run.params["layers"])
        graph.output(f"next_{target}", _number(forecast) * agreed["std"] + agreed["mean"])
    elif agreed["kind"] == "classify":
        logits = perceptron(side_by_side(columns), run.weights, run.params["layers"])
        _classes(graph, f"predicted_{target}", logits, agreed["classes"])
    else:
        graph.output(f"predicted_{target}", _regressed(graph, run, columns))


def _feature(graph: Graph, feature: Mapping[str, Any], shape: Sequence[int]) -> Value:
    if "categories" in feature:
        return _one_hot(graph.input(feature["name"], object, *shape), feature["categories"])
    return scaled(graph.input(feature["name"], np.float64, *shape), feature)


def _number(outputs: Value) -> Value:
    return outputs.take(1, 0).astype(np.float64)


def _changed(graph: Graph, run: SavedModel, columns: Sequence[Value], seconds: Value | None) -> Value:
    agreed = run.agreed
    past = graph.input(agreed["target"], np.float64, run.params["lags"])
    before = side_by_side([past.cut(1, 0, 1), past]).cut(1, 0, -1)
    others = [side_by_side([scaled(past, agreed), *columns]).then("Clip", -FARTHEST, FARTHEST)]
    others += [networks.cycles(seconds, agreed["cycles"])] if seconds else []
    changes = ((past - before) / agreed["change"]).column()
    change = networks.change_forecaster(changes, others, run.weights, run.params["layers"])
    return past.take(1, -1) + _number(change) * float(agreed["change"])


def _regressed(graph: Graph, run: SavedModel, columns: list[Value]) -> Value:
    agreed = run.agreed
    mean, std = agreed["mean"], agreed["std"]
    if scales := agreed.get("scales"):
        rows = [[scale["mean"], scale["std"], *size_of(scale, agreed)] for scale in scales.values()]
        own = graph.input(run.params["client"], object).lookup(list(scales), [*rows, [np.nan] * 4])
        mean, std, columns = own.take(1, 0), own.take(1, 1), [*columns, own.cut(1, 2).astype(np.float32)]
    value: Value = _number(perceptron(side_by_side(columns), run.weights, run.params["layers"])) * std + mean
    return value


GRAPHS: dict[str, Callable[[Graph, SavedModel], None]] = {
    "csv": csv,
    "maintenance": maintenance,
    "mlp": mlp,
    "traffic": traffic,
}
