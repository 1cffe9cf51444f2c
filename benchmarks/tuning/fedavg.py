"""FedAvg on small networks in NumPy, with all clients as one stack of matrices, and their data sets."""

import gzip
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

FASHION = Path("/usr/share/datasets/fashion-mnist")
ROUNDS = 15
ACTIVATIONS = {
    "relu": (lambda z: np.maximum(z, 0), lambda a: a > 0),
    "tanh": (np.tanh, lambda a: 1 - a * a),
    "sigmoid": (lambda z: 0.5 + 0.5 * np.tanh(z / 2), lambda a: a * (1 - a)),
}


@dataclass(frozen=True)
class Data:
    """`x` and `y` are (client, example, column). A class is one-hot."""

    x: np.ndarray
    y: np.ndarray
    held_x: np.ndarray
    held_y: np.ndarray


def _dealt(x, labels, clients, each, held, skew, wrong):
    """`skew` from 0 to 1 sorts the examples by class. The share `wrong` of the training labels is random."""
    rng, classes = np.random.default_rng(0), labels.max() + 1
    x = ((x - x.mean(0)) / (x.std(0) + 0.05 * x.std())).astype(np.float32)
    own, kept = np.split(rng.permutation(len(x))[: clients * each + held], [clients * each])
    own = own[np.argsort(skew * labels[own] / classes + (1 - skew) * rng.random(len(own)))]
    told = np.where(rng.random(len(own)) < wrong, rng.integers(classes, size=len(own)), labels[own])
    hot = np.eye(classes, dtype=np.float32)
    return Data(
        x[own].reshape(clients, each, -1), hot[told.reshape(clients, each)], x[kept], hot[labels[kept]]
    )


def fashion(root, clients, each, held, skew=0.5, wrong=0.0):
    """Fashion-MNIST at 7 x 7 pixels."""
    pixels, labels = (
        np.frombuffer(
            gzip.decompress((FASHION / f"t10k-{name}-ubyte.gz").read_bytes()), np.uint8, offset=head
        )
        for name, head in (("images-idx3", 16), ("labels-idx1", 8))
    )
    small = pixels.reshape(-1, 7, 4, 7, 4).mean((2, 4)).reshape(-1, 49)
    return _dealt(small, labels.astype(int), clients, each, held, skew, wrong)


def maintenance(root, clients, each, held, skew=0.2, wrong=0.0):
    """Which component fails within a day, from the last 3, 12 and 24 readings and errors."""
    readings, errors, failures = (
        pd.read_csv(next((root / "maintenance-100").glob(f"PdM_{name}.csv*")), parse_dates=["datetime"])
        for name in ("telemetry", "errors", "failures")
    )
    flags = pd.get_dummies(errors, columns=["errorID"]).groupby(["datetime", "machineID"]).max().astype(float)
    rows = pd.merge_asof(
        readings.join(flags, on=["datetime", "machineID"]).fillna(0).sort_values("datetime"),
        failures.sort_values("datetime"),
        on="datetime",
        by="machineID",
        direction="forward",
        tolerance=pd.Timedelta(hours=24),
    ).sort_values(["machineID", "datetime"])
    labels = pd.factorize(rows.pop("failure").fillna(""), sort=True)[0]
    signals = rows.drop(columns=["datetime", "machineID"])
    x = np.hstack([signals.rolling(hours, min_periods=1).mean() for hours in (3, 12, 24)])
    kept = (labels > 0) | (np.random.default_rng(0).random(len(labels)) < 0.25)
    return _dealt(x[kept], labels[kept], clients, each, held, skew, wrong)


def traffic(root, clients, each, held):
    """The next vehicle count from the last twelve, with a sensor to each client."""
    rng, own, kept = np.random.default_rng(0), [], []
    for path in sorted((root / "traffic").iterdir())[:clients]:
        counts = pd.read_csv(path).sort_values("TIMESTAMP")["vehicleCount"].to_numpy(np.float32)
        windows = np.lib.stride_tricks.sliding_window_view((counts - counts.mean()) / counts.std(), 13)
        early, late = np.split(windows, [len(windows) * 4 // 5])
        own.append(rng.choice(early, each, replace=False))
        kept.append(rng.choice(late, held // clients, replace=False))
    own, kept = np.stack(own), np.concatenate(kept)
    return Data(own[..., :-1], own[..., -1:], kept[:, :-1], kept[:, -1:])


def bundled(name, root, clients, each, held, skew=0.2, wrong=0.0):
    """One of scikit-learn's own data sets: `digits`, `breast_cancer` or `diabetes`."""
    from sklearn import datasets

    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    if name == "breast_cancer":
        x = (x - x.mean(0)) / x.std(0)
    if name != "diabetes":
        return _dealt(x, y, clients, each, held, skew, wrong)
    rows = np.random.default_rng(0).permutation(np.column_stack([x, y]).astype(np.float32))
    own, kept = np.split((rows - rows.mean(0)) / rows.std(0), [clients * each])
    own = own.reshape(clients, each, -1)
    return Data(own[..., :-1], own[..., -1:], kept[:held, :-1], kept[:held, -1:])


def pump(root, clients, each, held, skew=0.2, wrong=0.0):
    """Whether a water pump has a fault, from its eight sensors and their means over ten seconds."""
    runs = [pd.read_csv(path, sep=None, engine="python") for path in sorted((root / "skab").iterdir())]
    sensors = [run.drop(columns=["datetime", "anomaly", "changepoint"]) for run in runs]
    x = np.vstack([np.hstack([own, own.rolling(10, min_periods=1).mean()]) for own in sensors])
    labels = np.concatenate([run["anomaly"] for run in runs]).astype(int)
    return _dealt((x - x.mean(0)) / x.std(0), labels, clients, each, held, skew, wrong)


def _random_features(data, count, width, rng):
    """A linear model on these approximates a kernel machine (Rahimi and Recht, 2007)."""
    inputs = data.x.shape[2]
    matrix = (rng.normal(size=(inputs, count)) / (width * inputs**0.5)).astype("f")
    phase = rng.uniform(0, 2 * np.pi, count).astype("f")
    x, held_x = (np.cos(rows @ matrix + phase) * (32 / count) ** 0.5 for rows in (data.x, data.held_x))
    return Data(x, data.y, held_x, data.held_y)


def _forward(weights, x, activate):
    """A last matrix that is wider than the last hidden layer also takes the inputs: a wide and deep model."""
    values = [x]
    for matrix, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        values.append(activate(values[-1] @ matrix + bias))
    if weights[-2].shape[-2] > values[-1].shape[-1]:
        values[-1] = np.concatenate([values[-1], x], -1)
    out = values[-1] @ weights[-2] + weights[-1]
    if out.shape[-1] > 1:
        out = np.exp(out - out.max(-1, keepdims=True))
        out /= out.sum(-1, keepdims=True)
    return values, out


def _gradients(weights, x, y, activation):
    activate, slope = ACTIVATIONS[activation]
    values, out = _forward(weights, x, activate)
    error, gradients = (out - y) / x.shape[1], []
    for layer in reversed(range(len(values))):
        gradients += [error.sum(1, keepdims=True), values[layer].swapaxes(1, 2) @ error]
        if layer:
            error = error @ weights[2 * layer].swapaxes(1, 2) * slope(values[layer])
            error = error[..., : weights[2 * layer - 1].shape[-1]]
    return gradients[::-1]


def _cost(metric, out, truth):
    if not np.isfinite(out).all():
        return np.nan
    if metric == "rmse":
        return np.sqrt(np.mean((out - truth) ** 2))
    if metric == "loss":
        return -np.log((out * truth).sum(1) + 1e-9).mean()
    chosen = np.eye(truth.shape[1])[out.argmax(1)]
    hits = (chosen * truth).sum(0)
    if metric == "error":
        return 1 - hits.sum() / len(truth)
    return 1 - np.mean(2 * hits / (chosen.sum(0) + truth.sum(0)))


@np.errstate(all="ignore")
def curve(
    data,
    metric,
    seed,
    *,
    lr,
    kind="perceptron",
    width=1.0,
    layers=1,
    neurons=32,
    steps=4,
    batch=16,
    activation="relu",
    solver="sgd",
    lr_decay=0.0,
    weight_decay=0.0,
    server_lr=1.0,
    server_momentum=0.0,
    sampled=None,
):
    """The held-out cost after each round: `rmse`, `loss`, `error`, or `f1` for one less the macro-F1."""
    rng = np.random.default_rng(seed)
    if kind == "kernel":
        data, layers = _random_features(data, neurons, width, rng), 0
    (clients, each, inputs), outputs = data.x.shape, data.y.shape[2]
    model, costs = [], np.full(ROUNDS, np.nan, np.float32)
    sizes = [inputs, *[neurons] * layers]
    for rows, columns in [*pairwise(sizes), (sizes[-1] + inputs * (kind == "wide"), outputs)]:
        model += [(rng.normal(size=(rows, columns)) / rows**0.5).astype("f"), np.zeros((1, columns), "f")]
    drift = [0 * tensor for tensor in model]
    for round in range(ROUNDS):
        chosen, rate = rng.permutation(clients)[:sampled, None], lr / (1 + lr_decay * round)
        local = [np.repeat(tensor[None], len(chosen), 0) for tensor in model]
        moments = [[0, 0] for _ in model]
        for step in range(1, steps + 1):
            picks = chosen, rng.integers(each, size=(len(chosen), batch))
            gradients = _gradients(local, data.x[picks], data.y[picks], activation)
            for tensor, gradient, own in zip(local, gradients, moments, strict=True):
                if weight_decay:
                    gradient += weight_decay * tensor
                if solver == "momentum":
                    gradient = own[0] = 0.9 * own[0] + gradient
                elif solver == "adam":
                    own[:] = 0.9 * own[0] + 0.1 * gradient, 0.999 * own[1] + 0.001 * gradient**2
                    gradient = own[0] / (1 - 0.9**step) / (np.sqrt(own[1] / (1 - 0.999**step)) + 1e-8)
                tensor -= rate * gradient
        for tensor, trained, own in zip(model, local, drift, strict=True):
            own[:] = server_momentum * own + trained.mean(0) - tensor
            tensor += server_lr * own
        cost = _cost(metric, _forward(model, data.held_x, ACTIVATIONS[activation][0])[1], data.held_y)
        if not np.isfinite(cost):
            break
        costs[round] = cost
    return costs
