"""Clients that stay, under a coordinator that runs again and again, promotes and rolls back, with faults."""

from random import Random

import numpy as np

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.commands import Install, Installed, Prepare, Prepared, Work, Worked
from sdflmq_pso.coordinator.activity import Activity
from sdflmq_pso.coordinator.machine import Coordinator
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.coordinator.training.inputs import RunInputs
from sdflmq_pso.coordinator.training.loop import TrainingLoop
from sdflmq_pso.errors import Error
from sdflmq_pso.metrics import Mean
from sdflmq_pso.placement import create_strategy
from sdflmq_pso.protocol.events import Wake
from sdflmq_pso.protocol.messages import COMPARED
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.store.live_version import LiveVersion
from sdflmq_pso.store.records import Checkpoint, Summary
from tests.simulation import fleet
from tests.simulation.ledger import require
from tests.simulation.world import World

# The seconds of faults, and those to recover in. A dead link can take 270 s to be noticed.
STORM, RECOVERY = 150, 500
PAUSE = 10
# An idle client checks in at least this often.
CHECK_IN = 600


class Pause(Activity):
    def __init__(self, state, seconds):
        self._state, self._end = state, state.listened + seconds

    @property
    def done(self):
        return self._state.past(self._end)


def score(name, weights):
    """It differs by client and by model, so a figure shows whose scores of which model it pools."""
    return round(float(weights["w"].flat[0]), 3) + 10 * int(name[-1])


class LiveWorld(World):
    """`disks` has each client's stored version, and `used` what each process has installed, in order."""

    KIND, ROUNDS, SIZE = "live", 2, 200
    CODECS = ("json", "binary", "compact")
    stays = True

    def __init__(self, seed, faults=True, **settings):
        super().__init__(seed, faults, **{"mask": Random(f"live {seed}").random() < 0.3} | settings)
        self.config = self.config.model_copy(update={"min_clients": max(3, self.config.min_clients)})
        self.versions, self.went_live, self.comparisons, self.failed_runs = [], [], [], []
        self.disks, self.used, self.state = {}, {}, None
        # Whether the coordinator starts further runs, and by client the number of jobs that it will fail.
        self.training, self.broken = True, {}
        self._runs, self._calm = 0, False

    def run(self):
        clock, random = self.clock, self.random
        kinds = [getattr(self, name) for name in dir(self) if name.startswith("_fault_")]
        for _ in range(random.randint(3, 10) * self._faults):
            clock.later(random.uniform(2, STORM), self._strike, random.choice(kinds))
        self.start()
        self.wait(STORM)
        self._calm = True
        for name in self.names:
            if not self.party(name).alive and name in self._hit:
                self.start_client(name)
        self.broken.clear()
        compared, began = len(self.comparisons), clock.now
        while not any(own.clients for own in self.comparisons[compared:]):
            self.wait(PAUSE)
            require(
                clock.now < began + RECOVERY, f"no run is compared after the faults: {self.failed_runs[-1:]}"
            )
        self.training = False
        self.settle()
        self.finished = True
        return self

    def settle(self):
        deadline = self.clock.now + RECOVERY + CHECK_IN
        while self.behind():
            self.wait(PAUSE)
            require(self.clock.now < deadline, f"{self.behind()} lack the live version")

    def start(self):
        for name in self.names:
            self.clock.later(self.random.uniform(0, 2), self.start_client, name)
        self.start_coordinator()

    def wait(self, seconds):
        self.clock.later(seconds, list)
        end = self.clock.now + seconds
        while self.clock.now < end:
            self.clock.step()

    def behind(self):
        """The clients that do not use the live version, or that the coordinator does not know to."""
        live, members = self.went_live[-1].number, self.state.roster.members
        return [
            party.name
            for party in self.parties
            if party.alive and party.name != COORDINATOR
            if self.used[party][-1:] != [live]
            or party.name not in members
            or members[party.name].live != live
        ]

    def set_live(self, version):
        self.went_live.append(version)
        self.state.set_live(version)

    def every(self, seconds, action, *arguments):
        super().every(seconds, lambda: self._calm or action(*arguments))

    def ended(self, party):
        refused = "already has that name" in str(party.end.error)
        require(party.end.status == "stopped" or refused, f"{party.name} has ended: {party.end.error}")
        super().ended(party)

    def start_client(self, name):
        super().start_client(name)
        party = self.party(name)
        self.used[party] = []
        if name in self.disks:
            party.hear(self._use(party))

    def start_coordinator(self):
        session = f"t{next(self._tokens)}"
        config = fleet.CoordinatorConfig(
            self.config, fleet.TOPICS, "hub", next(self._epochs), session, self._chunk_bytes, service=True
        )
        state = self.state = CoordinatorState(config)
        state.set_live(self.went_live[-1] if self.went_live else None)
        fleet.Party(self, COORDINATOR, Coordinator(state, self._plan(state)))

    def performs(self, party, effect):
        match effect:
            case Install(content):
                self.clock.later(self.random.uniform(0, 1), self._install, party, content.tobytes())
            case Prepare(job) if job.idle:
                party.model = self.ledger.models[0]
                self.clock.later(0.01, party.hear, Prepared())
            case Prepare() if self.broken.get(party.name):
                self.broken[party.name] -= 1
                self.clock.later(0.01, party.hear, Prepared(failure="its file is damaged"))
            case Work(compare=str(digest)):
                self.clock.later(0.1, party.hear, Worked(self._compare(party, digest)))
            case Checkpoint():
                self.ledger.models.append({key: own.copy() for key, own in effect.model.arrays().items()})
                self.ledger.records.append(effect.record)
            case _:
                return isinstance(effect, Summary)  # The end of a run is not that of this world.
        return True

    def metrics_of(self, name):
        return {"score": Mean(1, 1)}

    def _plan(self, state):
        strategy = create_strategy(**self._placement)
        while True:
            state.rest()
            yield Pause(state, PAUSE)
            while not self.training:
                yield Pause(state, PAUSE)
            self._runs += 1
            loop = TrainingLoop(state, strategy, RunInputs(run=f"r{self._runs}", compared=True))
            try:
                yield from loop.run()
                comparison = yield from loop.compare()
            except Error as error:
                self.failed_runs.append(str(error))
                continue
            self._check(comparison, weights := loop.model.arrays(), state.live)
            self.versions.append(LiveVersion(len(self.versions) + 1, None, {}, {}, weights))
            if not state.live or self.random.random() < 0.7:
                self.set_live(self.versions[-1])

    def _check(self, comparison, weights, live):
        require((comparison.live is None) == (live is None), "a live version that fits is taken for outdated")
        if not comparison.live:
            return
        self.comparisons.append(comparison)
        require(len(comparison.clients) >= (3 if self.config.mask else 1), "too few are in a comparison")
        for figures, own in ((comparison.candidate, weights), (comparison.live, live.weights)):
            expected = np.mean([score(name, own) for name in comparison.clients])
            require(abs(figures["score"] - expected) < 1e-6, "a score is not of the listed clients and model")

    def _compare(self, party, digest):
        live = LiveVersion.parse(self.disks[party.name]) if party.name in self.disks else None
        if not live or live.digest() != digest:
            return Update()
        sides = zip(COMPARED, (party.model, live.weights), strict=True)
        return Update(metrics={f"{side}score": Mean(score(party.name, own), 1) for side, own in sides})

    def _install(self, party, content):
        if party.alive:
            digests = [own.digest() for own in self.went_live]
            require(
                LiveVersion.parse(content).digest() in digests, f"{party.name} got a version that is not live"
            )
            self.disks[party.name] = content
            party.hear(self._use(party))

    def _use(self, party):
        version = LiveVersion.parse(self.disks[party.name])
        self.used[party].append(version.number)
        later = iter(own.number for own in self.went_live)
        changes = [
            now
            for before, now in zip([0, *self.used[party]], self.used[party], strict=False)
            if now != before
        ]
        require(
            all(number in later for number in changes), f"{party.name} went back to an earlier live version"
        )
        return Installed(version.digest(), version.number)

    def _fault_rollback(self, *_):
        if len(self.went_live) > 1 and (hub := self.party(COORDINATOR)).alive:
            self.set_live(self.went_live[-2])
            hub.hear(Wake())

    def _fault_bad_data(self, party, _):
        self.broken[party.name] = self.random.randint(1, 2)

    def _fault_lost_disk(self, party, _):
        if party.name != COORDINATOR:
            self._replace(party)
            self.disks.pop(party.name, None)
