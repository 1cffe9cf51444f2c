"""What a user writes in Python, where one call is not enough."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import sdflmq_pso as fl
from benchmarks.corners import task


def imports():
    return fl.join


def connect(broker):
    with fl.join(broker, name="a", model={"w": task.first()}):
        threading.Event().wait()


def train(join, index, nested=False):
    x, y = task.data(index)
    wrapped, inner = (
        (lambda w: [{"w": w}], lambda m: m[0]["w"]) if nested else (lambda w: {"w": w}, lambda m: m["w"])
    )
    with join(model=wrapped(task.first()), evaluate=lambda m: {"loss": task.loss(inner(m), x, y)}) as member:
        for step in member.rounds():
            step.model = wrapped(task.trained(inner(step.model), x, y))
            step.submit(task.EXAMPLES)


def run(nested=False, **settings):
    fl.run(client=lambda site: train(site.join, site.index, nested), **settings)


def join(broker, clients, keys=None, seal=None):
    def client(index):
        name = f"client-{index + 1}"
        secured = {"credentials": f"{keys}/clients/{name}", "seal": seal} if keys else {}
        train(partial(fl.join, broker, name=name, **secured), index)

    with ThreadPoolExecutor(clients) as threads:
        list(threads.map(client, range(clients)))


def predict(folder, table):
    fl.load_run(folder).predict(table).to_csv("out.csv", index=False)
