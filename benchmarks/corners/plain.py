"""The baselines: each job written directly on the usual libraries, with no checks and no recovery."""

import json
import queue
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.corners import task


def imports():
    import paho.mqtt.client  # noqa: F401
    import pydantic

    pydantic.create_model("Message", text=str)


def subscribed(broker, topic):
    """A client of paho's, and the queue of its messages."""
    from paho.mqtt import client as mqtt

    client, messages = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2), queue.SimpleQueue()
    client.on_message = lambda _client, _data, message: messages.put(message)
    client.on_subscribe = lambda *_: messages.put(None)
    client.connect("127.0.0.1", int(broker.rpartition(":")[2]))
    client.subscribe(topic, qos=1)
    client.loop_start()
    messages.get()
    return client, messages


def connect(broker, stay=True):
    imports()
    _, messages = subscribed(broker, "nothing")
    if stay:
        messages.get()


def regression(clients, rounds):
    w, shards = task.first(), [task.data(index) for index in range(clients)]
    for _ in range(rounds):
        w = sum(task.trained(w, *shard) for shard in shards) / clients
        print(np.mean([task.loss(w, *shard) for shard in shards]))


def coordinate(broker, clients, rounds):
    (client, updates), w = subscribed(broker, "update"), task.first()
    for _ in range(rounds):
        client.publish("model", json.dumps(w.tolist()), qos=1, retain=True)
        w = sum(np.float32(json.loads(updates.get().payload)) for _ in range(clients)) / clients
        np.save("model", w)


def join(broker, clients, rounds):
    def train(index):
        (client, models), shard = subscribed(broker, "model"), task.data(index)
        for _ in range(rounds):
            w = np.float32(json.loads(models.get().payload))
            task.loss(w, *shard)
            client.publish("update", json.dumps(task.trained(w, *shard).tolist()), qos=1).wait_for_publish()

    with ThreadPoolExecutor(clients) as threads:
        list(threads.map(train, range(clients)))


def descend(model, loss, batches):
    """By hand, since torch.optim takes seconds to import."""
    import torch

    for x, y in batches:
        gradients = torch.autograd.grad(loss(model(x), y), list(model.parameters()))
        with torch.no_grad():
            for weight, gradient in zip(model.parameters(), gradients, strict=True):
                weight.sub_(gradient, alpha=0.01)


def perceptron(epochs):
    import torch
    from torch import nn

    model = nn.Sequential(nn.Linear(784, 32), nn.ReLU(), nn.Linear(32, 10))
    x, y = torch.rand(640, 784), torch.randint(10, (640,))
    for _ in range(epochs):
        descend(model, nn.functional.cross_entropy, zip(x.split(64), y.split(64), strict=True))
        model(x[:200]).argmax(dim=1)


def readings(table):
    import pandas as pd

    return pd.read_csv(table, parse_dates=["time"])


def recurrent(table, windows=0):
    import torch

    values = (
        readings(table).iloc[:, 2:].to_numpy() if table else np.random.default_rng(0).random((windows, 5))
    )
    rows = torch.tensor((values - values.mean(axis=0)) / values.std(axis=0), dtype=torch.float32)
    batches = zip(rows[:-1].unfold(0, 12, 1).mT.split(256), rows[12:, 0].split(256), strict=True)
    descend(
        torch.nn.LSTM(5, 32, batch_first=True), lambda out, y: (out[0][:, -1, 0] - y).square().mean(), batches
    )


def autoregression(table):
    for _, rows in readings(table).groupby("machine"):
        for series in rows.iloc[:, 2:].to_numpy().T:
            lagged = np.lib.stride_tricks.sliding_window_view(series, 4)
            np.linalg.lstsq(lagged[:, :3], lagged[:, 3])


def rewrite(table):
    rows = readings(table)
    rows.assign(next_power=rows.groupby("machine")["power"].shift() * 1.01).to_csv("out.csv", index=False)


def to_onnx(folder):
    import onnx
    from safetensors.numpy import load_file

    tensors = [
        onnx.numpy_helper.from_array(w, name) for name, w in load_file(f"{folder}/model.safetensors").items()
    ]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "model", [], [], tensors)), "out.onnx")


def journals(*folders):
    import pandas as pd

    for folder in folders:
        pd.read_json(f"{folder}/rounds.jsonl", lines=True)


def catalog(folder):
    imports()
    print(*json.loads(Path(folder, "service.json").read_text())["versions"], sep="\n")


def identities(count):
    import hashlib
    from datetime import datetime

    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    authority, times = ec.generate_private_key(ec.SECP256R1()), (datetime(2026, 1, 1), datetime(2036, 1, 1))
    for number in range(1, count + 1):
        name, key = x509.Name.from_rfc4514_string(f"CN={number}"), ec.generate_private_key(ec.SECP256R1())
        signed = x509.CertificateBuilder(name, name, key.public_key(), number, *times).sign(
            authority, hashes.SHA256()
        )
        Path(f"{number}.crt").write_bytes(signed.public_bytes(serialization.Encoding.PEM))
        Path(f"{number}.hash").write_bytes(hashlib.pbkdf2_hmac("sha512", b"password", b"salt", 101))


def replay(table, broker):
    client, _ = subscribed(broker, "nothing")
    lines = readings(table).to_json(orient="records", lines=True, date_format="iso").splitlines()
    for sent in [client.publish("plant/a", line, qos=1) for line in lines]:
        sent.wait_for_publish()


def gateway(broker):
    import sqlite3

    store, w = sqlite3.connect("readings.sqlite"), np.ones(5)
    store.executescript("PRAGMA journal_mode=WAL; CREATE TABLE readings (topic, payload)")
    client, messages = subscribed(broker, "plant/+")
    while message := messages.get():
        store.execute("INSERT INTO readings VALUES (?, ?)", (message.topic, message.payload))
        time, *values = json.loads(message.payload).values()
        client.publish(
            f"answers/{message.topic}", json.dumps({"time": time, "next_power": w @ values}), qos=1
        )
        if messages.empty():
            store.commit()
