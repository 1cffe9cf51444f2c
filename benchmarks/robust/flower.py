"""How far a round under each rule is from what Flower's functions make of the same updates.

python -m benchmarks.robust.flower PYTHON_WITH_FLWR
"""

import os
import subprocess
import sys
import tempfile

import numpy as np

CLIENTS, BAD = 10, 2
SHAPES = {"bias": (100,), "weight": (100, 2000)}


def update(index):
    rng = np.random.default_rng(index)
    scale = -50 if index < BAD else 1
    return [scale * rng.normal(1, 1, shape).astype(np.float32) for shape in SHAPES.values()], 10 * (index + 1)


def client(site):
    with site.join(model={name: np.zeros(shape, np.float32) for name, shape in SHAPES.items()}) as member:
        for step in member.rounds():
            tensors, examples = update(site.index)
            for name, tensor in zip(SHAPES, tensors, strict=True):
                step.model[name][...] = tensor
            step.submit(examples)


def flowers(path):
    from flwr.server.strategy import aggregate

    updates = [update(index) for index in range(CLIENTS)]
    results = {
        "median": aggregate.aggregate_median(updates),
        "trimmed-mean": aggregate.aggregate_trimmed_avg(updates, BAD / CLIENTS),
        "krum": aggregate.aggregate_krum(updates, BAD, 0),
    }
    np.savez(path, **{rule: np.concatenate(tensors, axis=None) for rule, tensors in results.items()})


def main(python):
    import sdflmq_pso as fl
    from benchmarks.rounds.processes import QUIET

    with tempfile.TemporaryDirectory() as folder:
        code = f"from benchmarks.robust.flower import flowers; flowers({folder + '/flower.npz'!r})"
        subprocess.run([python, "-c", code], check=True, env=os.environ | QUIET)
        for rule, theirs in np.load(f"{folder}/flower.npz").items():
            run = fl.run(
                client=client, clients=CLIENTS, rounds=1, aggregate=rule, out=f"{folder}/{rule}", quiet=True
            )
            ours = np.concatenate([run.weights()[name] for name in SHAPES], axis=None)
            print(f"{rule}: the largest difference is {np.abs(ours - theirs).max():.1e}")


if __name__ == "__main__":
    main(sys.argv[1])
