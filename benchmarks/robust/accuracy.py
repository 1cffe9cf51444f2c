"""The accuracy of each rule on Fashion-MNIST, when a fifth of the clients are bad.

python -m benchmarks.robust.accuracy

The rules and the buckets are the product's own, called from a plain loop: one of the attacks has to know
every honest update of its round.
"""

import argparse
import json
from itertools import product
from pathlib import Path

import numpy as np

import sdflmq_pso as fl
from benchmarks.privacy.accuracy import SPLITS, features
from benchmarks.stragglers import perceptron
from benchmarks.stragglers.figures import markdown, spread
from sdflmq_pso.aggregation.robust.rules import RULES, rule_of
from sdflmq_pso.placement.buckets import draw_buckets
from sdflmq_pso.tensors.schema import Span
from sdflmq_pso.tensors.weights import Weights

CLIENTS, BAD, HIDDEN, ROUNDS, STEPS, BATCH, RATE = 20, 4, (32,), 50, 15, 32, 0.3
FORMS = [("mean", 1), *product(RULES, [1]), *product(RULES, [10])]
# What the bad clients send, from their own changes and the honest ones.
ATTACKS = {
    "no attack": lambda own, honest: own,
    "reversed": lambda own, honest: -4 * own,
    "scaled": lambda own, honest: 100 * own,
    "a little is enough": lambda own, honest: honest.mean(0) - 1.5 * honest.std(0),
}


def aggregate(rule, roots, updates, examples, model, rng):
    if rule == "mean":
        return np.average(updates, axis=0, weights=examples)
    members = {}
    for name, bucket in draw_buckets(dict.fromkeys(map(str, range(CLIENTS))), (), roots, rng).items():
        members.setdefault(bucket or name, []).append(int(name))
    combiner, span = rule_of(rule)(model, members, BAD), Span("float32", 0, model.schema.size)
    for root, own in members.items():
        combiner.announce(root, examples[own].sum())
        combiner.take(root, span, np.average(updates[own], axis=0, weights=examples[own]).astype(np.float32))
    combiner.finish()
    return combiner.weights[span]


def measure(rule, roots, attack, parts, data, seed):
    """The mean accuracy of the last five rounds' models."""
    (images, labels), (test_images, test_labels) = data
    rng, buckets = np.random.default_rng(seed), np.random.default_rng([seed, 1])
    model, examples, scores = (
        Weights.of(perceptron.first_model(seed, HIDDEN)),
        np.array([*map(len, parts)]),
        [],
    )
    values = model.pools["float32"]
    for round in range(ROUNDS):
        local = {name: np.repeat(tensor[None], CLIENTS, axis=0) for name, tensor in model.arrays().items()}
        for batch in np.stack([rng.choice(part, (STEPS, BATCH)) for part in parts], axis=1):
            perceptron.step(local, images[batch], labels[batch], RATE)
        changes = np.hstack([tensor.reshape(CLIENTS, -1) for tensor in local.values()]) - values
        changes[:BAD] = ATTACKS[attack](changes[:BAD], changes[BAD:])
        # A run refuses an update that is not finite. Here such a client changes nothing.
        changes[~np.isfinite(changes).all(axis=1)] = 0
        values[:] = aggregate(rule, roots, values + changes, examples, model, buckets)
        if round >= ROUNDS - 5:
            scores.append(np.mean(perceptron.predict(model.arrays(), test_images) == test_labels))
    return float(np.mean(scores))


def runs(seeds):
    data = [(features(images), labels) for images, labels in map(perceptron.load, ("train", "test"))]
    for seed, split in product(seeds, SPLITS):
        parts = fl.partition(data[0][1], CLIENTS, dirichlet=SPLITS[split], seed=seed)
        for (rule, roots), attack in product(FORMS, ATTACKS):
            with np.errstate(all="ignore"):
                accuracy = round(measure(rule, roots, attack, parts, data, seed), 4)
            yield {"case": [split, rule, roots, attack], "seed": seed, "accuracy": accuracy}


def table(results, split):
    rows = [[f"{split} data", *ATTACKS]]
    for rule, roots in FORMS:
        found = [
            [100 * r["accuracy"] for r in results if r["case"] == [split, rule, roots, a]] for a in ATTACKS
        ]
        label = f"`{rule}`" + f", `--roots {roots}`" * (roots > 1)
        rows.append([label, *(spread(values, 1) for values in found)])
    return markdown(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("accuracy.jsonl"))
    parser.add_argument("--show", action="store_true", help="only print the stored runs")
    given = parser.parse_args()
    if not given.show:
        with given.out.open("w") as out:
            for run in runs(given.seeds):
                print(json.dumps(run), file=out, flush=True)
    results = [json.loads(line) for line in given.out.read_text().splitlines()]
    print(*(table(results, split) for split in SPLITS), sep="\n\n")


if __name__ == "__main__":
    main()
