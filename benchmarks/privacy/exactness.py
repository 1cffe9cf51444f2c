"""How far a masked mean is from FedAvg's, and what an overflow does.

python -m benchmarks.privacy.exactness

The model is `float64`, so that rounding to its type hides nothing.
"""

import tempfile

import numpy as np

import sdflmq_pso as fl
from benchmarks.stragglers.figures import markdown

# The deviation of the changes to each tensor.
SCALES, VALUES = {"small": 1e-6, "usual": 1.0, "large": 100.0}, 10_000
EXAMPLES = {
    "10 with one example each": [1] * 10,
    "10 with 1 to 10 million examples": np.geomspace(1, 1e7, 10),
    "300 with 1 to a million examples": np.geomspace(1, 1e6, 300),
}


def masked_round(changes, examples):
    def client(site):
        own = changes(site.index)
        with site.join(model={name: np.zeros_like(values) for name, values in own.items()}) as member:
            for step in member.rounds():
                for name, values in own.items():
                    step.model[name] += values
                step.submit(examples[site.index], {"loss": site.index / 7})

    with tempfile.TemporaryDirectory() as out:
        run = fl.run(client=client, clients=len(examples), rounds=1, mask=True, out=out, quiet=True)
        return run.weights(), run.rounds[0]


def normal(index):
    rng = np.random.default_rng(index)
    return {name: rng.normal(0, scale, VALUES) for name, scale in SCALES.items()}


def row(label, examples):
    """Each tensor's largest error as a share of its changes' deviation, and the metric's."""
    (mean, record), changes = masked_round(normal, examples), [normal(n) for n in range(len(examples))]
    assert record.examples == sum(examples)
    exact = {name: np.average([own[name] for own in changes], axis=0, weights=examples) for name in SCALES}
    errors = [abs(mean[name] - exact[name]).max() / scale for name, scale in SCALES.items()]
    errors.append(
        abs(record.metrics["loss"] / np.average(np.arange(len(examples)) / 7, weights=examples) - 1)
    )
    return [label, *(f"{error:.1e}" for error in errors)]


if __name__ == "__main__":
    rows = [row(label, [int(count) for count in examples]) for label, examples in EXAMPLES.items()]
    print(markdown([["clients", *(f"changes of {scale:g}" for scale in SCALES.values()), "a metric"], *rows]))
    for value in (1e6, 1e15):
        try:
            outcome = masked_round(lambda _, value=value: {"w": np.full(1, value)}, [1000] * 10)[0]["w"][0]
        except (fl.InputError, fl.RunError) as error:
            outcome = f"an error: {str(error).splitlines()[-1]}"
        print(f"{value:g} from each gives {outcome}")
