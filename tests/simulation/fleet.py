"""The real state machines on a virtual clock, with the links, sites and settings that a test chooses."""

import copy
import json
from collections import Counter
from dataclasses import replace
from itertools import count
from random import Random

from sdflmq_pso.client.contact import STANDBY_PATIENCES
from sdflmq_pso.client.machine import Client
from sdflmq_pso.coordinator.config import CoordinatorConfig
from sdflmq_pso.coordinator.machine import Coordinator
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.coordinator.training.inputs import RunInputs
from sdflmq_pso.coordinator.training.loop import TrainingLoop
from sdflmq_pso.placement import create_strategy
from sdflmq_pso.protocol.messages import Role
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.settings.run import RunSettings
from sdflmq_pso.tensors.weights import Weights
from tests.simulation.ledger import Ledger, require
from tests.simulation.network import Broker, Clock, Link
from tests.simulation.parties import Party

TOPICS = Topics("f")


def empty_roster():
    return CoordinatorState(CoordinatorConfig(RunSettings(), TOPICS, "run", 1, "boss")).roster


class Fleet:
    """`links` gives each client's `Link` arguments, and `sites` each site's. `at` says who sits where."""

    stays = False

    def __init__(
        self,
        links,
        *,
        seed=0,
        sites=None,
        at=None,
        unwilling=(),
        codec="binary",
        ledger=None,
        round_timeout=600,
        chunk_bytes=120_000,
        aggregation="mean",
        placement=None,
        **config,
    ):
        self.random, self.clock = Random(seed), Clock()
        self.broker = Broker(self.clock, self.random)
        self.links = {name: Link(self.clock, **given) for name, given in links.items()}
        self.broker.sites = {site: Link(self.clock, **given) for site, given in (sites or {}).items()}
        self.ledger = Ledger(codec, **ledger or {})
        self.names, self.round_timeout, self.patience = list(links), round_timeout, max(90, round_timeout)
        given = {"rounds": 3, "min_clients": len(links), "seed": seed, "codec": codec} | config
        self.config = RunSettings(round_timeout=round_timeout, **given)
        self.ledger.config, self.pending, self.summary = self.config, {}, {}
        self.parties, self.journal, self.commits, self.work = [], [], [], Counter()
        self.finished, self.failure = False, None
        self._at, self._unwilling = at or {}, unwilling
        self._chunk_bytes, self._aggregation = chunk_bytes, aggregation
        self._placement = {"name": "pso", "rounds": self.config.rounds, "seed": seed} | (placement or {})
        self._tokens, self._epochs = count(), count(1)
        self._saved, self._progress = None, 0.0

    def run(self):
        """The longest that may pass without a commit or an end is three deadlines in each of three phases."""
        clock, deadline = self.clock, 9 * self.round_timeout
        for name in self.names:
            clock.later(self.random.uniform(0, 2), self.start_client, name)
        self.start_coordinator()
        while not (self.finished or self.failure):
            clock.step()
            require(clock.now - self._progress < deadline, "the run neither goes on nor fails")
        require(self.failure or len(self.ledger.records) == self.config.rounds, "the run finished short")
        ended = clock.now
        while any(party.alive for party in self.parties):
            clock.step()
            # A client on standby that misses the end learns of it only when it next checks in.
            require(
                clock.now - ended < deadline + (STANDBY_PATIENCES + 1) * self.patience,
                "a party outlives the run",
            )
        return self

    def party(self, name):
        return next(party for party in reversed(self.parties) if party.name == name)

    def every(self, seconds, action, *arguments):
        def repeat():
            action(*arguments)
            self.clock.later(seconds, repeat)

        self.clock.later(seconds, repeat)

    def reset(self, name):
        party = self.party(name)
        self.broker.disconnect(party, will=True, pause=0.1 + 6 * party.link.up.latency)

    def cut_site(self, site, seconds):
        self.broker.sites[site].cut_until = self.clock.now + seconds
        self.clock.later(seconds + 0.01, self.broker.reconnect_bridge, site)

    def site_of(self, name):
        return self._at.get(name)

    def link_of(self, name):
        return self.links.setdefault(name, Link(self.clock))

    def work_seconds(self, party, phase):
        return 0.001

    def evaluates(self, name):
        return ("test",)

    def metrics_of(self, name):
        return {}

    def performs(self, party, effect):
        """True if this world has carried out the effect in its own way."""
        return False

    def publish(self, party, effect):
        if isinstance(role := effect.message, Role) and role.phase == "train":
            self.ledger.scales[effect.topic.split("/")[-1], role.id.round] = role.scale
        self.broker.publish(party, effect)

    def commit(self, coordinator, checkpoint):
        self.ledger.commit(checkpoint.record, checkpoint.model.arrays())

    def store(self, coordinator, checkpoint):
        self.commit(coordinator, checkpoint)
        model = Weights.of(self.ledger.models[-1])
        self._saved = replace(checkpoint, model=model, state=json.loads(json.dumps(checkpoint.state)))
        self._progress = self.clock.now
        self.commits.append(self.clock.now)

    def store_pending(self, coordinator, pending):
        self.pending[pending.key] = copy.deepcopy(pending)
        if pending.arrays is None:
            del self.pending[pending.key]

    def ended(self, party):
        if party.name == COORDINATOR and party.end.error:
            self.failure = str(party.end.error)

    def start_client(self, name):
        if not (self.finished or self.failure):
            topics, willing = TOPICS.at(self.site_of(name)), name not in self._unwilling
            options = {"aggregates": willing, "patience": self.patience, "stays": self.stays}
            Party(self, name, Client(name, topics, f"t{next(self._tokens)}", **options))

    def start_coordinator(self):
        if self.finished:
            return
        epoch, session = next(self._epochs), f"t{next(self._tokens)}"
        config = CoordinatorConfig(
            self.config, TOPICS, "run", epoch, session, self._chunk_bytes, self._aggregation, 0
        )
        pending = copy.deepcopy(list(self.pending.values()))
        inputs = RunInputs(
            saved=self._saved, history=list(self.journal), pending=pending, summary=self.summary
        )
        loop = TrainingLoop(state := CoordinatorState(config), create_strategy(**self._placement), inputs)
        Party(self, COORDINATOR, Coordinator(state, loop.run()))
        self._progress = self.clock.now
