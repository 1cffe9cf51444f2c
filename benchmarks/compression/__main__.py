"""The bytes and the result of whole runs under `compact` and `binary`, counted at a relay before the broker.

python -m benchmarks.compression [CASE ...] [--traffic FOLDER] [--seeds 11 12 13] [--own-first-weights]
"""

import argparse
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import mean

import torch

import sdflmq_pso as fl
from benchmarks.compression.models import CASES, CLIENTS
from sdflmq_pso.brokers.local import local_broker
from tests.faults.link import Link

RESULTS = Path(__file__).with_name("results.jsonl")
TRAFFIC = {"rounds": 15, "params": {"windows": 2048, "eval_examples": 2000}}
# A model's score swings from round to round, so a run's is the mean of its last few.
LAST = 3
# The result of `binary` does not depend on the tree, and its bytes hardly do.
RUNS = [("binary", "auto"), ("compact", 1), ("compact", "auto")]


def images(case, url, seed, own_first_weights, **settings):
    """The clients are threads. Only the coordinator scores."""
    models = [case.first_model(seed + own_first_weights * 1000 * index) for index in range(CLIENTS)]
    latest = []

    def client(index, share):
        with fl.join(url, name=f"c{index}", model=models[index]) as member:
            for step in member.rounds():
                step.submit(examples=case.train(models[index], share, step.round))

    def keep(weights):
        latest[:] = [*latest, weights][-LAST:]
        return {}

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = pool.map(client, range(CLIENTS), case.shares(seed))
        fl.coordinate(url, min_clients=CLIENTS, rounds=case.rounds, seed=seed, evaluate=keep, **settings)
        list(clients)
    for name, values in latest[-1].items():
        assert all((model.state_dict()[name].numpy() == values).all() for model in models), "clients differ"
    return mean(map(case.accuracy, latest))


def traffic(folder, url, seed, **settings):
    """Each sensor is a client, and scores every round's model."""
    run = fl.run("traffic", data=folder, broker=url, seed=seed, **TRAFFIC, **settings)
    return mean(record.metrics["rmse"] for record in run.rounds[-LAST:])


def measure(name, seed, codec, roots, given):
    """Every party is behind the relay, so an update counts on its way to the broker and on its way back."""
    with (
        tempfile.TemporaryDirectory() as out,
        local_broker("mosquitto") as broker,
        closing(Link(int(broker.url.rpartition(":")[2]))) as relay,
    ):
        settings = {"codec": codec, "roots": roots, "out": out}
        if name == "traffic":
            score = traffic(given.traffic, relay.url, seed, **settings)
        else:
            score = images(CASES[name], relay.url, seed, given.own_first_weights, **settings)
        assert all(not record.failed for record in fl.load_run(out).rounds), "a client dropped out"
        return {"score": round(score, 4), "bytes": sum(relay.bytes.values())}


def show(results):
    print("| model | tree | `binary` | its MB | times fewer bytes | lost, each seed | lost, mean |")
    print("|---" * 7 + "|")
    for name, own, roots in dict.fromkeys(key[:3] for key in results if key[3] == "compact"):
        seeds = [key[4] for key in results if key[:4] == (name, own, roots, "compact")]
        exact = [results[name, own, "auto", "binary", seed] for seed in seeds]
        pairs = list(zip(exact, (results[name, own, roots, "compact", seed] for seed in seeds), strict=True))
        fewer = [before["bytes"] / after["bytes"] for before, after in pairs]
        lost = [before["score"] - after["score"] for before, after in pairs]
        if name == "traffic":
            lost = [-100 * loss / run["score"] for loss, run in zip(lost, exact, strict=True)]
        cells = [name + ", own first weights" * own, "one root" if roots == 1 else "`--roots auto`"]
        cells += [f"{mean(run['score'] for run in exact):.4g}", f"{exact[0]['bytes'] / 1e6:,.0f}"]
        cells += [f"{min(fewer):.1f} to {max(fewer):.1f}", ", ".join(f"{loss:.2f}" for loss in lost)]
        print(f"| {' | '.join(cells)} | {mean(lost):.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", help=f"{', '.join(CASES)}, traffic; with none, show the stored")
    parser.add_argument("--traffic", type=Path, help="a folder with a file for each road sensor")
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13])
    parser.add_argument("--own-first-weights", action="store_true", help="each client draws its own")
    parser.add_argument("--out", type=Path, default=RESULTS)
    given = parser.parse_args()
    torch.set_num_threads(1)
    for name in given.cases:
        for seed in given.seeds:
            for codec, roots in RUNS:
                key = [name, given.own_first_weights, roots, codec, seed]
                with given.out.open("a") as file:
                    print(json.dumps([key, measure(name, seed, codec, roots, given)]), file=file)
    show({tuple(key): result for key, result in map(json.loads, given.out.read_text().splitlines())})


if __name__ == "__main__":
    main()
