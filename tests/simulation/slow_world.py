"""The random fleets and faults, with slow trainers and with the options for them and for bounds."""

from random import Random

from tests.simulation.world import World

POLICIES = [
    {"grace": 0},
    {"grace": 2},
    {"staleness": 3},
    {"staleness": 20},
    {"staleness": 20, "grace": 0.5},
    {"round_budget": 1},
    {"round_budget": 1, "staleness": 20},
    {"train_timeout": 100},
]
BOUNDS = [{}, {}, {"clip": 5}, {"max_examples": 3}, {"clip": 11.5, "max_examples": 2}]


class SlowWorld(World):
    KIND, ROUNDS = "slow", 8

    def __init__(self, seed, faults=True):
        random = Random(f"policy {seed}")
        super().__init__(seed, faults, **random.choice(POLICIES), **random.choice(BOUNDS))
        self.slow = random.sample(self.names, random.randint(1, (len(self.names) - 1) // 2))

    def work_seconds(self, party, phase):
        return super().work_seconds(party, phase) + 8 * (phase == "train" and party.name in self.slow)
