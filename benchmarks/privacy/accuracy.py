"""What noise and clipping cost in accuracy on Fashion-MNIST, and what clipping saves from bad updates.

python -m benchmarks.privacy.accuracy noise|clip
"""

import argparse
import json
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

import sdflmq_pso as fl
from benchmarks.stragglers import perceptron
from benchmarks.stragglers.figures import markdown, spread

BATCH, BAD_SHARE = 32, 0.2
SPLITS = {"even": None, "skewed": 0.5}


@dataclass(frozen=True)
class Case:
    """The first fifth of the clients multiply their differences by `factor`."""

    clients: int
    hidden: tuple
    rounds: int
    steps: int
    rate: float
    split: str = "even"
    factor: float = 1
    settings: dict = field(default_factory=dict)


def noise_cases():
    linear = Case(clients=100, hidden=(), rounds=20, steps=38, rate=0.4)
    private = {"epsilon": 8, "delta": 1e-5, "clip": 1}
    return {
        ("plain", "even"): linear,
        ("epsilon 8", "even"): replace(linear, settings=private),
        ("epsilon 2", "even"): replace(linear, settings=private | {"epsilon": 2}),
    }


def clip_cases(case, clip):
    # No client has fewer examples, so all weigh alike.
    bounds = {"plain": {}, "clipped": {"clip": clip, "max_examples": 500}}
    return {("honest, clip alone", "skewed"): replace(case, split="skewed", settings={"clip": clip})} | {
        (f"{updates}, {bound}", split): replace(case, split=split, factor=factor, settings=settings)
        for updates, factor in {"honest": 1, "scaled": 100, "reversed": -100}.items()
        for bound, settings in bounds.items()
        for split in SPLITS
    }


TABLES = {
    "noise": noise_cases(),
    "clip": clip_cases(Case(clients=10, hidden=(64,), rounds=60, steps=30, rate=0.1), 0.8),
}


def features(images):
    """Each image is scaled by its own pixels alone, so that nothing is learned outside the rounds."""
    roots = np.sqrt(images)
    return (roots - roots.mean(1, keepdims=True)) / (3 * roots.std(1, keepdims=True))


def train(site, case, seed):
    images, labels = perceptron.load("train")
    mine = fl.partition(labels, site.count, dirichlet=SPLITS[case.split], seed=seed)[site.index]
    images, labels = features(images[mine]), labels[mine]
    factor = case.factor if site.index < BAD_SHARE * site.count else 1
    with site.join(model=perceptron.first_model(seed, case.hidden)) as member, np.errstate(all="ignore"):
        for step in member.rounds():
            before = {key: tensor.copy() for key, tensor in step.model.items()}
            for batch in np.random.default_rng(step.seed).integers(len(mine), size=(case.steps, BATCH)):
                perceptron.step(step.model, images[batch], labels[batch], case.rate)
            for key, tensor in step.model.items():
                tensor += (factor - 1) * (tensor - before[key])
            step.submit(len(mine))


def measure(case, seed):
    """A run whose model overflows fails, and is scored by the last model that it stored."""
    settings = case.settings | {
        "clients": case.clients,
        "rounds": case.rounds,
        "codec": "binary",
        "seed": seed,
    }
    with tempfile.TemporaryDirectory() as out:
        try:
            fl.run(client=lambda site: train(site, case, seed), out=out, **settings)
        except (fl.InputError, fl.RunError):
            if case.factor == 1 or case.settings:
                raise
        run, (images, labels) = fl.load_run(out), perceptron.load("test")
        with np.errstate(all="ignore"):
            right = perceptron.predict(run.weights(), features(images)) == labels
    return {"accuracy": right.mean(), "rounds": len(run.rounds), "epsilon": run.summary.get("epsilon")}


def show(table, results):
    splits = [split for split in SPLITS if any(run["split"] == split for run in results)]
    rows = [["case", *splits]]
    for case in dict.fromkeys(run["case"] for run in results):
        found = [[r["accuracy"] for r in results if (r["case"], r["split"]) == (case, s)] for s in splits]
        rows.append([case, *(spread(values, 3) if values else "" for values in found)])
    print(markdown(rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", default="", help="a part of a case, such as 'reversed, clipped, even'")
    parser.add_argument("--out", type=Path, help="the default is TABLE.jsonl, beside this file")
    parser.add_argument("--show", action="store_true", help="only print the stored runs")
    given = parser.parse_args()
    path = given.out or Path(__file__).with_name(f"{given.table}.jsonl")
    if not given.show:
        with path.open("w") as out:
            for seed in given.seeds:
                for (name, split), case in TABLES[given.table].items():
                    if given.only in f"{name}, {split}":
                        run = {"case": name, "split": split, "seed": seed, **measure(case, seed)}
                        print(json.dumps(run), file=out, flush=True)
    show(given.table, [json.loads(line) for line in path.read_text().splitlines()])


if __name__ == "__main__":
    main()
