"""What the simulated clients compute, and the promise, checked with none of the product's arithmetic."""

import zlib

import numpy as np

# Changes are within ±1 and the lightest client has a fortieth of the weight, so a wrong sum is far outside.
TOLERANCE = {"json": 1e-5, "binary": 1e-5, "fp16": 3e-3, "int8": 4e-2}


class BrokenPromise(AssertionError):
    pass


def require(holds, what):
    if not holds:
        raise BrokenPromise(what)


class Ledger:
    """`size` floats change, beside `tensors` constant ones. A client has at least `fewest` examples."""

    def __init__(self, codec, size=400, tensors=0, fewest=1):
        first = {"w": np.zeros((4, size // 4), np.float32), "n": np.zeros(2, np.int64)}
        self.models = [first | {f"block.{n}.weight": np.ones(8, np.float32) for n in range(tensors)}]
        self.records = []
        self._fewest = fewest
        self.trained = set()
        self._codec = codec

    def contribution(self, name, round):
        """The examples, the change of the floats, and the integers."""
        random = np.random.default_rng([zlib.crc32(name.encode()), round])
        change = random.random(self.models[0]["w"].shape, np.float32) * 2 - 1
        return int(random.integers(self._fewest, 6)), change, random.integers(100, size=2)

    def commit(self, record, model):
        number, names = record.round, record.contributors
        require(number == len(self.models), f"round {number} follows round {len(self.models) - 1}")
        require(names == sorted(record.parent), f"round {number} lists others than its tree")
        require(all((name, number) in self.trained for name in names), f"round {number} lists an idle client")
        parts = [part for part in (self.contribution(name, number) for name in names) if part[0]]
        expected = self.models[-1]
        if parts:
            examples, changes, integers = zip(*parts, strict=True)
            mean = expected["w"] + np.average(changes, axis=0, weights=examples)
            expected = expected | {"w": mean, "n": np.max(integers, axis=0)}
        require(record.examples == sum(part[0] for part in parts), f"round {number} miscounts its examples")
        error = max(np.abs(model[key] - expected[key]).max() for key in expected)
        require(error <= self._tolerance(record), f"round {number} is {error:.3g} off its contributors' mean")
        self.models.append({key: values.copy() for key, values in model.items()})
        self.records.append(record)

    def _tolerance(self, record):
        """A lossy codec repays earlier rounding by examples, which weighs more in a round that has few."""
        earlier = max((old.examples for old in self.records), default=0)
        shrunk = earlier / record.examples if record.examples and self._codec in ("fp16", "int8") else 0
        return TOLERANCE[self._codec] * max(1, shrunk / 3)

    def check_loaded(self, name, model):
        known = any(all(np.array_equal(model[key], old[key]) for key in old) for old in self.models)
        require(known, f"{name} was given a model that was never committed")
