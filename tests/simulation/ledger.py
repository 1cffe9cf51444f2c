"""What the simulated clients compute, and the promise, checked with none of the product's arithmetic."""

import zlib

import numpy as np

from sdflmq_pso.settings.run import RunSettings

# Changes are within ±1 and the lightest client has a fortieth of the weight, so a wrong sum is far outside.
TOLERANCE = {"json": 1e-5, "base64": 1e-5, "binary": 1e-5, "fp16": 3e-3, "int8": 4e-2}
# It does not round a model of the usual size. For a larger one, see `compact_world`.
TOLERANCE["compact"] = 1e-5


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
        # The run's settings, and by client and round the factor that its last role gave.
        self.config, self.scales = RunSettings(), {}

    def contribution(self, name, round):
        """The examples, the change of the floats, and the integers."""
        random = np.random.default_rng([zlib.crc32(name.encode()), round])
        change = random.random(self.models[0]["w"].shape, np.float32) * 2 - 1
        return (
            int(random.integers(self._fewest if round > 1 or not self.config.mask else 1, 6)),
            change,
            random.integers(100, size=2),
        )

    def commit(self, record, model):
        number, names = record.round, record.contributors
        require(number == len(self.models), f"round {number} follows round {len(self.models) - 1}")
        # A masked sum that cannot be opened leaves the model as it was.
        void = self.config.mask and not names
        require(void or names == sorted([*record.parent, *record.late]), f"round {number} is not of its tree")
        asked = {name: number - record.late.get(name, 0) for name in names}
        require(self.trained.issuperset(asked.items()), f"round {number} lists an idle client")
        self._check_stand_ins(record)
        parts = [part for part in (self._counted(name, asked[name], record) for name in names) if part[0]]
        expected = self.models[-1]
        if parts:
            examples, changes, integers = zip(*parts, strict=True)
            mean = expected["w"] + np.average(changes, axis=0, weights=self._weights(record))
            whole = np.max(integers, axis=0)
            if self.config.mask:
                whole = np.average(integers, axis=0, weights=examples)
                whole = np.where(np.abs(model["n"] - whole) <= 0.5, model["n"], whole)
            expected = expected | {"w": mean, "n": whole}
        require(record.examples == sum(part[0] for part in parts), f"round {number} miscounts its examples")
        error = max(np.abs(model[key] - expected[key]).max() for key in expected)
        require(error <= self._tolerance(record), f"round {number} is {error:.3g} off its contributors' mean")
        self.models.append({key: values.copy() for key, values in model.items()})
        self.records.append(record)

    def steps(self, name, round):
        return 1 + zlib.crc32(f"{name} {round}".encode()) % 7 * 9

    def _counted(self, name, round, record):
        """A contribution as the stated rules make it count."""
        config, (_, change, integers) = self.config, self.contribution(name, round)
        if config.round_budget and name not in record.late:
            # A client that was in time and then failed has a share in the mean of the steps.
            mean = np.mean([self.steps(other, round) for other in record.parent])
            scales = {other: min(mean / self.steps(other, round), 5) for other in record.parent}
            pull = sum(scales[other] * self._examples(other, round) for other in record.parent)
            room = 1.5 * sum(self._examples(other, round) for other in record.parent)
            scale = scales[name] * (room / pull if pull > room else 1)
            change = change * (self.scales[name, round] if record.failed else scale)
        if config.clip:
            change = change * min(1, config.clip / np.linalg.norm(change))
        return self._examples(name, round), change, integers

    def _examples(self, name, round):
        return min(self.contribution(name, round)[0], self.config.max_examples or 5)

    def _weights(self, record):
        """Stand-ins have at most two thirds of the weight of the fresh updates."""
        late = {name: self._examples(name, record.round - behind) for name, behind in record.late.items()}
        fresh = {name: self._examples(name, record.round) for name in record.parent}
        share = min(1, 2 / 3 * sum(fresh.values()) / max(1, sum(late.values())))
        weights = fresh | {name: share * examples for name, examples in late.items()}
        return [weights[name] for name in record.contributors if weights[name]]

    def _check_stand_ins(self, record):
        for name, behind in record.late.items():
            require(0 < behind <= self.config.staleness, f"{name} stands in {behind} rounds behind")
            newer = (old for old in self.records if name in old.contributors)
            latest = max((old.round - old.late.get(name, 0) for old in newer), default=0)
            require(record.round - behind >= latest, f"an outdated update of {name} stands in")

    def _tolerance(self, record):
        """A lossy codec repays earlier rounding by examples, which weighs more in a round that has few."""
        earlier = max((old.examples for old in self.records), default=0)
        shrunk = earlier / record.examples if record.examples and self._codec in ("fp16", "int8") else 0
        return TOLERANCE[self._codec] * max(1, shrunk / 3) * (5 if self.config.round_budget else 1)

    def check_loaded(self, name, model):
        known = any(all(np.array_equal(model[key], old[key]) for key in old) for old in self.models)
        require(known, f"{name} was given a model that was never committed")
