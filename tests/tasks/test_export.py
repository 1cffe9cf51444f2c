"""Each exported graph, fed raw readings, answers as `predict` does."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from sdflmq_pso.cli.export import export
from sdflmq_pso.errors import InputError
from sdflmq_pso.tasks.learners.examples import generator
from sdflmq_pso.tasks.maintenance import machines
from sdflmq_pso.tasks.mlp import images
from sdflmq_pso.tasks.predict import predict
from sdflmq_pso.tasks.traffic import task as traffic
from tests.tasks.fedavg import Federation, arrays
from tests.tasks.tables import fruit, meter, save, unlike_sites
from tests.tasks.test_mlp import write_idx

SMALL = {"layers": 2, "neurons": 6, "steps": 8}


def both(federation, folder, file, **inputs):
    """The rows of `predict`, and the graph's outputs by name."""
    federation.train(1).save(folder)
    export(folder, folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    types = {"double": np.float64, "float": np.float32, "int64": np.int64, "string": object}
    feed = {own.name: np.array(inputs[own.name], types[own.type[7:-1]]) for own in session.get_inputs()}
    names = [own.name for own in session.get_outputs()]
    return predict(folder, file, {}), dict(zip(names, session.run(None, feed), strict=True))


def windows(values, lags):
    return np.stack([np.asarray(values)[at : at + lags] for at in range(len(values) - lags + 1)])


def seconds(times):
    return np.asarray(times, "datetime64[s]").astype(np.int64)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("lags", [1, 5])
def test_a_forecast(tmp_path, plain, lags):
    rows = meter(200).assign(state=["on", "off", "idle", "on"] * 50, wind=np.arange(200) % 7)
    rows["load"] = rows.load.cumsum() + 1e9
    given = {"target": "load", "time": "time", "lags": lags} | SMALL
    federation = Federation("csv", save(tmp_path / "a.csv", rows), 2, plain=plain, **given)
    inputs = {name: windows(values, lags) for name, values in rows.assign(time=seconds(rows.time)).items()}
    expected, found = both(federation, tmp_path, tmp_path / "a.csv", **inputs)
    np.testing.assert_allclose(found["next_load"], expected.next_load[lags - 1 :], rtol=0, atol=0.51)


@pytest.mark.parametrize("plain", [False, True])
def test_classes_with_a_missing_number_and_a_new_category(tmp_path, plain):
    known = fruit(100).assign(day=pd.date_range("2024-01-01", periods=100, freq="7h"))
    known.loc[:4, "grams"] = -200
    given = {"target": "fruit", "time": "day"} | SMALL
    federation = Federation("csv", save(tmp_path / "a.csv", known), 2, plain=plain, **given)
    new = known.assign(shelf=["cellar", *known.shelf[1:]], grams=[*known.grams[:-2], np.nan, -200])
    new.loc[1:50, "shelf"] = new.shelf.str.upper()
    expected, found = both(
        federation, tmp_path, save(tmp_path / "b.csv", new), **new.assign(day=seconds(new.day))
    )
    assert found["predicted_fruit"].tolist() == expected.predicted_fruit.tolist()
    chosen = list(map(federation.agreed["classes"].index, expected.predicted_fruit))
    np.testing.assert_allclose(found["probabilities"][range(100), chosen], expected.probability, atol=1e-4)


def test_a_target_keeps_its_sign(tmp_path):
    rows = fruit(60)
    federation = Federation(
        "csv", save(tmp_path / "a.csv", rows), 1, target="price", features="grams", lr=1e-6
    )
    new = rows.assign(grams=np.linspace(-1e5, 1e5, 60))
    for weight in arrays(federation.learners[0]).values():
        weight[:] = np.abs(weight) * (-1 if weight.shape == (1, 32) else 1)
    expected, found = both(federation, tmp_path, save(tmp_path / "b.csv", new), **new)
    assert found["predicted_price"].min() == 0
    np.testing.assert_allclose(found["predicted_price"], expected.predicted_price, rtol=1e-4, atol=0.1)


@pytest.mark.parametrize("client", [None, "site"])
def test_numbers(tmp_path, client):
    rows = unlike_sites(100)
    federation = Federation("csv", save(tmp_path / "a.csv", rows), 2, target="load", client=client, **SMALL)
    expected, found = both(federation, tmp_path, tmp_path / "a.csv", **rows)
    assert ("scales" in federation.agreed) == bool(client)
    np.testing.assert_allclose(found["predicted_load"], expected.predicted_load, atol=0.01)


def test_images(tmp_path):
    pixels = images.generate(np.arange(20) % 10, generator("new"))
    write_idx(tmp_path / "images.gz", pixels)
    expected, found = both(
        Federation("mlp", None, 1, **SMALL), tmp_path, tmp_path / "images.gz", pixels=pixels
    )
    assert found["predicted_label"].tolist() == expected.predicted_label.tolist()
    np.testing.assert_allclose(found["probabilities"].max(axis=1), expected.probability, atol=1e-4)


def test_traffic(tmp_path):
    _, times, counts, _ = traffic.generate("a")
    rows = pd.DataFrame({"TIMESTAMP": times, "vehicleCount": counts})[::9]
    federation = Federation("traffic", save(tmp_path / "a.csv", rows), 1, **SMALL)
    inputs = {
        "TIMESTAMP": windows(seconds(rows.TIMESTAMP), 12),
        "vehicleCount": windows(rows.vehicleCount, 12),
    }
    scale = {name: [federation.agreed["scales"]["a"][name]] * (len(rows) - 11) for name in ("mean", "std")}
    expected, found = both(federation, tmp_path, tmp_path / "a.csv", **inputs, **scale)
    np.testing.assert_allclose(
        found["next_vehicleCount"], expected.next_vehicleCount[11:].tolist(), atol=1e-3
    )


def test_maintenance(tmp_path):
    machine, plant = machines.generate("a"), tmp_path / "plant"
    plant.mkdir()

    def table(name, hours, **columns):
        keys = {"datetime": hours.astype("datetime64[h]"), "machineID": 1}
        save(plant / f"PdM_{name}.csv", pd.DataFrame(keys | columns))

    sensors = dict(zip(machines.SENSORS, machine.sensors.T, strict=True))
    table("telemetry", machine.hours, **sensors)
    table("machines", machine.hours[:1], model=machine.model, age=machine.age)
    table("errors", machine.errors.hours, errorID=machine.errors.names)
    table("maint", machine.failures.hours, comp=machine.failures.names)
    table("failures", machine.failures.hours, failure=machine.failures.names)
    federation = Federation("maintenance", plant, **SMALL)
    logged, replaced = (set(zip(*events, strict=True)) for events in (machine.errors, machine.failures))

    def since(hour, part):
        return min((hour - at for at, name in replaced if name == part and at <= hour), default=np.inf)

    hourly = sensors | {
        "errors": [
            [(hour, name) in logged for name in federation.agreed["errors"]] for hour in machine.hours
        ],
        "hours_since_replaced": [
            [since(hour, part) for part in federation.agreed["classes"][1:]] for hour in machine.hours
        ],
    }
    inputs = {name: windows(np.array(values), 24) for name, values in hourly.items()}
    facts = {name: [getattr(machine, name)] * len(inputs["volt"]) for name in ("age", "model")}
    expected, found = both(federation, tmp_path, plant, **inputs, **facts)
    assert found["predicted_failure"].tolist() == expected.predicted_failure.tolist()
    np.testing.assert_allclose(found["probabilities"].max(axis=1), expected.probability, atol=1e-4)


def test_no_file_is_overwritten_or_written_from_another_model(tmp_path):
    federation, file = Federation("mlp", None, 1, **SMALL), tmp_path / "model.onnx"
    federation.save(tmp_path)
    file.write_text("mine")
    with pytest.raises(InputError, match="File exists"):
        export(tmp_path, file)
    assert file.read_text() == "mine"
    federation.agreed["pixels"] = 5
    federation.save(tmp_path)
    with pytest.raises(InputError, match="not the model"):
        export(tmp_path, tmp_path / "other.onnx")
    assert not (tmp_path / "other.onnx").exists()
