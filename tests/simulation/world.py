"""One seeded run of the real state machines under a random schedule of faults."""

import json
import math
from collections import Counter
from dataclasses import replace
from itertools import count
from random import Random

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.commands import Load, Loaded, Prepare, Prepared, Work, Worked
from sdflmq_pso.client.machine import Client
from sdflmq_pso.coordinator.machine import Coordinator
from sdflmq_pso.coordinator.state import CoordinatorState, SessionConfig
from sdflmq_pso.coordinator.training_loop import RunConfig, TrainingLoop
from sdflmq_pso.placement import Shape, create_strategy
from sdflmq_pso.protocol.events import End, Publish, Quit, Tick
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.store.records import Checkpoint, Summary
from sdflmq_pso.tensors.weights import Weights
from tests.simulation.ledger import FIRST, Ledger, contribution, require
from tests.simulation.network import Broker, Clock

TOPICS = Topics("f")
ROUNDS, ROUND_TIMEOUT, PATIENCE, KEEPALIVE = 5, 30, 90, 15
# The longest that a coordinator may go without a commit or an end: three deadlines in each of three phases.
DEADLINE = 9 * ROUND_TIMEOUT


class Party:
    """One process."""

    def __init__(self, world, name, machine):
        self.world, self.name, self.machine = world, name, machine
        self.alive, self.end = True, None
        self.latency = world.random.uniform(0.001, 0.05)
        self.cut_until = self.frozen_until = 0.0
        self.delays = {}
        self.model = FIRST
        world.parties.append(self)
        world.clock.later(0, world.broker.connect, self)
        world.clock.later(world.random.random(), self._tick)

    def hear(self, event):
        clock = self.world.clock
        if self.alive and self.frozen_until > clock.now:
            clock.later(self.frozen_until - clock.now + 1e-6, self.hear, event)
        elif self.alive:
            for effect in self.machine.handle(event, clock.now):
                if self.alive:
                    self._perform(effect)

    def kill(self, silently=False):
        """Without power there is no closing of the socket, so the will waits for the keepalive."""
        self.alive = False
        self.world.clock.later(KEEPALIVE * silently, self.world.broker.disconnect, self, True)

    def _tick(self):
        if self.alive:
            self.world.clock.later(max(1, self.frozen_until - self.world.clock.now + 0.01), self._tick)
            self.hear(Tick())

    def _perform(self, effect):
        world = self.world
        match effect:
            case Publish():
                world.broker.publish(self, effect)
            case Prepare():
                world.clock.later(0.01, self.hear, Prepared(Weights.of(FIRST).schema))
            case Load(weights):
                self.model = {key: values.copy() for key, values in weights.arrays().items()}
                world.ledger.check_loaded(self.name, self.model)
                world.clock.later(0.01, self.hear, Loaded())
            case Work(phase, round):
                seconds = world.random.uniform(0, 1 if phase == "train" else 0.1) + self.delays.pop(phase, 0)
                world.clock.later(seconds, self.hear, Worked(self._work(phase, round)))
            case Checkpoint():
                world.store(self, effect)
            case Summary({"status": "finished"}):
                world.finished = True
            case End():
                self.end, self.alive = effect, False
                world.broker.disconnect(self, will=False)
                world.ended(self)

    def _work(self, phase, round):
        self.world.work[phase] += 1
        if phase != "train":
            return Update(Weights.of(FIRST), 1) if phase == "seed" else Update()
        self.world.ledger.trained.add((self.name, round))
        examples, change, integers = contribution(self.name, round)
        return Update(
            Weights.of({"w": self.model["w"] + change, "n": integers}) if examples else None, examples
        )


class World:
    def __init__(self, seed, faults=True):
        random = self.random = Random(seed)
        self.clock = Clock()
        self.broker = Broker(self.clock, random)
        self.codec = random.choice(["json", "json", "binary", "fp16", "int8"])
        self.ledger = Ledger(self.codec)
        self.parties, self.struck, self.work = [], [], Counter()
        self.finished, self.failure = False, None
        self._seed, self._faults = seed, faults
        self._placement = random.choice(["random"] * 8 + ["round-robin", "flag-swap"])
        self._shape = Shape(random.randint(1, 3), random.randint(1, 2))
        self._names = [f"c{index}" for index in range(random.randint(3, 7))]
        self._tokens, self._epochs = count(), count(1)
        self._saved, self._progress = None, 0.0
        self._crash_at_commit = faults and random.random() < 0.3

    def run(self):
        random, clock = self.random, self.clock
        for name in self._names:
            clock.later(random.uniform(0, 2), self._start_client, name)
        self._start_coordinator()
        if self._faults:
            kinds = [getattr(self, name) for name in dir(self) if name.startswith("_fault_")]
            for _ in range(random.randint(1, 5)):
                clock.later(random.uniform(2, random.choice([8, 8, 25])), self._strike, random.choice(kinds))
        while not (self.finished or self.failure):
            clock.step()
            require(clock.now - self._progress < DEADLINE, "the run neither goes on nor fails")
        require(self.failure or len(self.ledger.records) == ROUNDS, "the run finished short of its rounds")
        ended = clock.now
        while any(party.alive for party in self.parties):
            clock.step()
            require(clock.now - ended < DEADLINE, "a party outlives the run")
        return self

    def store(self, coordinator, checkpoint):
        """A crash may come just before a commit is on disk, or just after."""
        crash = self.random.choice(["before", "after", *[None] * 4]) if self._crash_at_commit else None
        if crash != "before":
            self.ledger.commit(checkpoint.record, checkpoint.model.arrays())
            model = Weights.of(self.ledger.models[-1])
            self._saved = replace(checkpoint, model=model, state=json.loads(json.dumps(checkpoint.state)))
            self._progress = self.clock.now
        if crash:
            self.struck.append("crash_at_commit")
            self._replace(coordinator)

    def ended(self, party):
        if party.name == COORDINATOR and party.end.error:
            self.failure = str(party.end.error)
        elif party.name == COORDINATOR and party.end.status == "stopped":
            self.clock.later(1, self._start_coordinator)
        elif party.end.status == "stopped":
            self.clock.later(self.random.uniform(1, 10), self._start_client, party.name)

    def _start_client(self, name):
        if not (self.finished or self.failure):
            token = f"t{next(self._tokens)}"
            Party(self, name, Client(name, TOPICS, token, aggregates=name != "c1", patience=PATIENCE))

    def _start_coordinator(self):
        if self.finished:
            return
        token = f"t{next(self._tokens)}"
        state = CoordinatorState(
            SessionConfig(TOPICS, "run", next(self._epochs), token, ROUND_TIMEOUT, self.codec, 1000)
        )
        strategy = create_strategy(self._placement, self._shape, ROUNDS, self._seed)
        rules = RunConfig(
            ROUNDS, min_clients=math.ceil(0.7 * len(self._names)), start_timeout=2 * ROUND_TIMEOUT
        )
        Party(
            self,
            COORDINATOR,
            Coordinator(state, TrainingLoop(state, rules, strategy, saved=self._saved).run()),
        )
        self._progress = self.clock.now

    def _replace(self, party):
        party.kill(silently=self.random.random() < 0.3)
        if party.name == COORDINATOR:
            self.clock.later(self.random.uniform(0, 10), self._start_coordinator)
        else:
            self.clock.later(self.random.uniform(0, 10), self._start_client, party.name)

    def _strike(self, fault):
        if living := [party for party in self.parties if party.alive]:
            self.struck.append(fault.__name__.removeprefix("_fault_"))
            fault(self.random.choice(living), self.random.choice([0.5, 3, 11, 13, 25, 32, 45]))

    def _fault_kill(self, party, seconds):
        if party.name == COORDINATOR:
            self._replace(party)
        else:
            party.kill(silently=seconds > 10)

    def _fault_restart(self, party, _):
        self._replace(party)

    def _fault_leave(self, party, _):
        party.hear(Quit())

    def _fault_join(self, *_):
        self._start_client(f"late{next(self._tokens)}")

    def _fault_freeze(self, party, seconds):
        party.frozen_until = self.clock.now + seconds

    def _fault_straggle(self, party, seconds):
        # Work that ends just after the deadline meets the retry or the next round.
        late = self.random.choice([seconds, *[ROUND_TIMEOUT + self.random.uniform(-1, 3)] * 3])
        party.delays[self.random.choice(["train", "train", "sync"])] = late

    def _fault_cut(self, party, seconds):
        party.cut_until = self.clock.now + seconds
        if seconds > KEEPALIVE:
            self.clock.later(KEEPALIVE, self.broker.disconnect, party, True)

    def _fault_broker_restart(self, _, seconds):
        self.broker.restart(min(seconds, 20), persistent=self.random.random() < 0.5)

    def _fault_bad_broker(self, _, seconds):
        for flaw in ("loss", "repeats", "lateness"):
            setattr(self.broker, flaw, self.random.uniform(0, 0.2))
            self.clock.later(2 * seconds, setattr, self.broker, flaw, 0.0)


def play(seed):
    try:
        return World(seed).run()
    except Exception as error:
        error.add_note(f"replay: python -m tests.simulation --first {seed} --seeds 1 --verbose")
        raise
