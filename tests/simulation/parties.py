"""One simulated process around a real state machine."""

import math

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.commands import Load, Loaded, Prepare, Prepared, Work, Worked
from sdflmq_pso.protocol.events import End, Publish, Subscribe, Tick
from sdflmq_pso.store.pending import Pending
from sdflmq_pso.store.records import Checkpoint, Record, Summary
from sdflmq_pso.tensors.weights import Weights

# The seconds until a broker notices a dead link: one that is in use, and one that is idle.
KEEPALIVE, IDLE_KEEPALIVE = 15, 270


class Party:
    def __init__(self, world, name, machine):
        self.world, self.name, self.machine = world, name, machine
        self.alive, self.end = True, None
        self.site, self.link = world.site_of(name), world.link_of(name)
        self.frozen_until = 0.0
        self.delays = {}
        self.model = world.ledger.models[0]
        self.loaded_at, self._alarm = [], math.inf
        world.parties.append(self)
        world.clock.later(0, world.broker.connect, self)
        self._set_alarm(world.clock.now)

    def hear(self, event):
        clock = self.world.clock
        if self.alive and self.frozen_until > clock.now:
            clock.at(self.frozen_until, self.hear, event)
        elif self.alive:
            for effect in self.machine.handle(event, clock.now):
                if self.alive:
                    self._perform(effect)
            self._set_alarm(self.machine.deadline)

    def kill(self, silently=False):
        """Without power there is no closing of the socket, so the will waits for the keepalive."""
        self.alive = False
        self.world.clock.later(
            self.world.random.choice([KEEPALIVE, IDLE_KEEPALIVE]) * silently,
            self.world.broker.disconnect,
            self,
            True,
        )

    def _set_alarm(self, when):
        if when < self._alarm:
            self._alarm = when
            self.world.clock.at(max(when, self.world.clock.now), self._ring, when)

    def _ring(self, when):
        if when == self._alarm:
            self._alarm = math.inf
            self.hear(Tick())

    def _perform(self, effect):
        world = self.world
        match effect:
            case Publish():
                world.publish(self, effect)
            case _ if world.performs(self, effect):
                pass
            case Subscribe():
                world.broker.resubscribe()
            case Prepare():
                own = Weights.of(self.model)
                prepared = Prepared(own.schema, weights=own, evaluates=world.evaluates(self.name))
                world.clock.later(0.01, self.hear, prepared)
            case Load(weights):
                self.model = {key: values.copy() for key, values in weights.arrays().items()}
                self.loaded_at.append(world.clock.now)
                world.ledger.check_loaded(self.name, self.model)
                world.clock.later(0.001, self.hear, Loaded())
            case Work(phase, round):
                seconds = world.work_seconds(self, phase) + self.delays.pop(phase, 0)
                world.clock.later(seconds, self.hear, Worked(self.work(phase, round)))
            case Checkpoint():
                world.store(self, effect)
            case Pending():
                world.store_pending(self, effect)
            case Record():
                world.journal.append(effect)
            case Summary({"status": "finished"}):
                world.finished = True
            case Summary(fields):
                world.summary |= fields
            case End():
                self.end, self.alive = effect, False
                world.broker.disconnect(self, will=False)
                world.ended(self)

    def work(self, phase, round):
        world = self.world
        world.work[phase] += 1
        if phase == "seed":
            return Update(Weights.of(world.ledger.models[0]), 1)
        if phase != "train":
            return Update(metrics=world.metrics_of(self.name) if phase == "test" else {})
        world.ledger.trained.add((self.name, round))
        examples, change, integers = world.ledger.contribution(self.name, round)
        trained = self.model | {"w": self.model["w"] + change, "n": integers}
        return Update(
            Weights.of(trained) if examples else None, examples, steps=world.ledger.steps(self.name, round)
        )
