"""One simulated process around a real state machine."""

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.commands import Load, Loaded, Prepare, Prepared, Work, Worked
from sdflmq_pso.protocol.events import End, Publish, Subscribe, Tick
from sdflmq_pso.store.pending import Pending
from sdflmq_pso.store.records import Checkpoint, Record, Summary
from sdflmq_pso.tensors.weights import Weights

KEEPALIVE = 15


class Party:
    def __init__(self, world, name, machine):
        self.world, self.name, self.machine = world, name, machine
        self.alive, self.end = True, None
        self.site, self.link = world.site_of(name), world.link_of(name)
        self.frozen_until = 0.0
        self.delays = {}
        self.model = world.ledger.models[0]
        self.loaded_at, self._trained = [], False
        world.parties.append(self)
        world.clock.later(0, world.broker.connect, self)
        world.clock.later(world.random.random(), self._tick)

    def hear(self, event):
        clock = self.world.clock
        if self.alive and self.frozen_until > clock.now:
            clock.at(self.frozen_until, self.hear, event)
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
                world.publish(self, effect)
            case Subscribe():
                world.broker.resubscribe()
            case Tick():
                world.clock.later(0, self.hear, effect)
            case Prepare():
                world.clock.later(0.01, self.hear, Prepared(Weights.of(self.model).schema))
            case Load(weights):
                self.model = {key: values.copy() for key, values in weights.arrays().items()}
                self._trained = False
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
            world.seeded_after_training |= self._trained
            return Update(Weights.of(world.ledger.models[0]), 1)
        if phase != "train":
            return Update(metrics=world.metrics_of(self.name) if phase == "test" else {})
        self._trained = True
        world.ledger.trained.add((self.name, round))
        examples, change, integers = world.ledger.contribution(self.name, round)
        trained = self.model | {"w": self.model["w"] + change, "n": integers}
        return Update(
            Weights.of(trained) if examples else None, examples, steps=world.ledger.steps(self.name, round)
        )
