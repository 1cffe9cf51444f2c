"""One seeded run of the real state machines under a random fleet and a random schedule of faults."""

import math
from random import Random

from sdflmq_pso.placement import Shape
from sdflmq_pso.protocol.events import Quit
from sdflmq_pso.protocol.topics import COORDINATOR
from tests.simulation.fleet import Fleet
from tests.simulation.ledger import require
from tests.simulation.parties import KEEPALIVE

ROUNDS, ROUND_TIMEOUT = 5, 30
# Bytes a second, up and down. On the slowest a json update takes about four seconds.
RATES = [(math.inf, math.inf)] * 5 + [(20_000, 20_000), (2_000, 50_000), (50_000, 2_000), (3_000, 3_000)]


class World(Fleet):
    KIND, ROUNDS, SIZE = "plain", ROUNDS, 400
    CODECS = ("json", "json", "binary", "fp16", "int8")

    def __init__(self, seed, faults=True, **settings):
        random = Random(f"fleet {seed}")
        names = [f"c{index}" for index in range(random.randint(3, 7))]
        links = {}
        for name in names:
            up, down = random.choice(RATES)
            links[name] = {"up": up, "down": down, "latency": random.uniform(0.001, 0.05)}
        at = {name: random.choice(["a", "b", None]) for name in names} if random.random() < 0.3 else {}
        placement = random.choice(["random"] * 6 + ["round-robin", "flag-swap", "pso"])
        shape = None if placement == "pso" else Shape(random.randint(1, 3), random.randint(1, 2))
        super().__init__(
            links,
            seed=seed,
            at=at,
            sites={site: {"up": 20_000, "down": 20_000, "latency": 0.02} for site in "ab"},
            unwilling=["c1"],
            codec=random.choice(self.CODECS),
            ledger={"fewest": 0, "size": self.SIZE},
            round_timeout=ROUND_TIMEOUT,
            chunk_bytes=1000,
            placement={"name": placement, "shape": shape, "roots": random.choice([1, 1, 1, 2, "auto"])},
            rounds=self.ROUNDS,
            min_clients=math.ceil(0.7 * len(names)),
            start_timeout=2 * ROUND_TIMEOUT,
            fraction=random.choice([1, 1, 1, 0.6]),
            **settings,
        )
        self.struck = []
        self._faults = faults
        self._crash_at_commit = faults and random.random() < 0.3
        # Who was killed for good, or kept away or from its work for long enough to be given up.
        self._hit = set()
        self._outage = 0

    def run(self):
        random = self.random
        if self._faults:
            kinds = [getattr(self, name) for name in dir(self) if name.startswith("_fault_")]
            for _ in range(random.randint(1, 5)):
                self.clock.later(
                    random.uniform(2, random.choice([8, 25, 40])), self._strike, random.choice(kinds)
                )
        super().run()
        require(not self.failure or self._excused(), f"the run could have finished, but: {self.failure}")
        return self

    def _excused(self):
        """Only a lack of clients, or of the broker, may fail a run. Its own word is not taken for that."""
        sound = set(self.names) - self._hit
        fleet = {party.name for party in self.parties} - {COORDINATOR}
        needed = len(fleet) // 2 + 1 if self.commits else max(len(fleet) // 2 + 1, self.config.min_clients)
        return (
            len(sound) < max(needed, 3 if self.config.mask else 1)
            or sound == {"c1"}
            or self._outage > ROUND_TIMEOUT - 5
        )

    def work_seconds(self, party, phase):
        return self.random.uniform(0, 1 if phase == "train" else 0.1)

    def store(self, coordinator, checkpoint):
        """A crash may come just before a commit is on disk, or just after."""
        crash = self.random.choice(["before", "after", *[None] * 4]) if self._crash_at_commit else None
        if crash != "before":
            super().store(coordinator, checkpoint)
        if crash:
            self.struck.append("crash_at_commit")
            self._replace(coordinator)

    def ended(self, party):
        super().ended(party)
        if party.end.status == "stopped":
            restart = (
                [self.start_coordinator] if party.name == COORDINATOR else [self.start_client, party.name]
            )
            self.clock.later(1 if party.name == COORDINATOR else self.random.uniform(1, 10), *restart)

    def _replace(self, party):
        party.kill(silently=self.random.random() < 0.3)
        if party.name == COORDINATOR:
            self.clock.later(self.random.uniform(0, 10), self.start_coordinator)
        else:
            self.clock.later(self.random.uniform(0, 10), self.start_client, party.name)

    def _strike(self, fault):
        if living := [party for party in self.parties if party.alive]:
            self.struck.append(fault.__name__.removeprefix("_fault_"))
            fault(self.random.choice(living), self.random.choice([0.5, 3, 11, 13, 25, 32, 45]))

    def _keep_away(self, names, seconds):
        if seconds > ROUND_TIMEOUT / 2:
            self._hit.update(names)

    def _fault_kill(self, party, seconds):
        if party.name == COORDINATOR:
            self._replace(party)
        else:
            party.kill(silently=seconds > 10)
            self._hit.add(party.name)

    def _fault_restart(self, party, _):
        self._replace(party)

    def _fault_leave(self, party, _):
        party.hear(Quit())

    def _fault_join(self, *_):
        self.start_client(f"late{next(self._tokens)}")

    def _fault_freeze(self, party, seconds):
        party.frozen_until = self.clock.now + seconds
        self._keep_away([party.name], seconds)

    def _fault_straggle(self, party, seconds):
        # Work that ends just after the deadline meets the retry or the next round.
        late = self.random.choice([seconds, *[ROUND_TIMEOUT + self.random.uniform(-1, 3)] * 3])
        party.delays[self.random.choice(["train", "train", "sync"])] = late
        self._keep_away([party.name], late)

    def _fault_cut(self, party, seconds):
        party.link.cut_until = self.clock.now + seconds
        self._keep_away([party.name], seconds)
        self._outage += seconds * (party.name == COORDINATOR)
        if seconds > KEEPALIVE:
            self.clock.later(KEEPALIVE, self.broker.disconnect, party, True)

    def _fault_resets(self, party, seconds):
        self.every(max(3, seconds / 3), self.reset, party.name)

    def _fault_site_cut(self, party, seconds):
        if party.site:
            self.cut_site(party.site, seconds)
            self._keep_away([name for name in self.names if self.site_of(name) == party.site], seconds)

    def _fault_broker_restart(self, _, seconds):
        self.broker.restart(min(seconds, 20), persistent=self.random.random() < 0.5)
        self._outage += min(seconds, 20)

    def _fault_bad_broker(self, _, seconds):
        for flaw in ("loss", "repeats", "lateness"):
            setattr(self.broker, flaw, self.random.uniform(0, 0.2))
            self.clock.later(2 * seconds, setattr, self.broker, flaw, 0.0)


def play(seed, world=World):
    try:
        return world(seed).run()
    except Exception as error:
        error.add_note(
            f"replay: python -m tests.simulation --kind {world.KIND} --first {seed} --seeds 1 --verbose"
        )
        raise
