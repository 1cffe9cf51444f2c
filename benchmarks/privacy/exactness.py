"""How far a masked mean is from FedAvg's, and what an overflow does.

python -m benchmarks.privacy.exactness

The model is `float64`, so that rounding to its type hides nothing.
"""

import tempfile

import numpy as np

import sdflmq_pso as fl

CLIENTS, PARAMETERS = 10, 1_800_000
# One example each is the worst case, since a client rounds its difference times its examples.
EXAMPLES = {"1 each": [1] * CLIENTS, "600 to 6,000": [600 * (index + 1) for index in range(CLIENTS)]}


def masked_mean(difference, examples, parameters):
    def client(site):
        with site.join(model={"w": np.zeros(parameters)}) as member:
            for step in member.rounds():
                step.model["w"] += difference(site.index)
                step.submit(examples[site.index])

    with tempfile.TemporaryDirectory() as out:
        run = fl.run(client=client, clients=CLIENTS, rounds=1, mask=True, codec="binary", out=out)
        return run.weights()["w"]


def normal(index):
    return np.random.default_rng(index).standard_normal(PARAMETERS)


if __name__ == "__main__":
    for label, examples in EXAMPLES.items():
        exact = np.average([normal(index) for index in range(CLIENTS)], axis=0, weights=examples)
        error = abs(masked_mean(normal, examples, PARAMETERS) - exact).max()
        print(f"examples {label}: the largest error is {error:.1e}")
    for value in (20.0, 1e6, 1e15):
        try:
            outcome = masked_mean(lambda _, value=value: value, [1000] * CLIENTS, 1)[0]
        except (fl.InputError, fl.RunError) as error:
            outcome = f"an error: {str(error).splitlines()[-1]}"
        print(f"{value:g} from each gives {outcome}")
