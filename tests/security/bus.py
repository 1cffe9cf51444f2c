"""A federation in memory, in which the messages of one party pass through `tamper`."""

from collections import deque
from contextlib import suppress

import numpy as np
from paho.mqtt.client import topic_matches_sub

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.commands import Load, Loaded, Prepare, Prepared, Work, Worked
from sdflmq_pso.client.machine import Client
from sdflmq_pso.coordinator.config import CoordinatorConfig
from sdflmq_pso.coordinator.machine import Coordinator
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.coordinator.training.inputs import RunInputs
from sdflmq_pso.coordinator.training.loop import TrainingLoop
from sdflmq_pso.metrics import Confusion, Mean
from sdflmq_pso.placement import Shape, create_strategy
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.events import Connected, End, Publish, Received, Subscribe, Tick
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.settings.run import RunSettings
from sdflmq_pso.store.records import Record
from sdflmq_pso.tensors.weights import Weights

TOPICS = Topics("f")
HONEST = ("b", "c", "d", "e")
ROUNDS, ROUND_TIMEOUT, SHAPE = 2, 15, Shape(2, 1)
MODEL = Weights.of({"w": np.linspace(0, 1, 200, dtype=np.float32), "n": np.arange(3)})


class Bus:
    """`tamper` turns a topic and payload of `odd`, a client or the coordinator, into any number of others."""

    def __init__(self, odd, tamper, *, codec="json", aggregates=False, seed=0, **settings):
        self.odd, self.tamper = odd, tamper
        self.now, self.events, self.ends, self.records = 0.0, deque(), {}, []
        given = RunSettings(
            rounds=ROUNDS, min_clients=3, round_timeout=ROUND_TIMEOUT, codec=codec, **settings
        )
        state = CoordinatorState(CoordinatorConfig(given, TOPICS, "run", 1, "boss", chunk_bytes=1000))
        loop = TrainingLoop(state, create_strategy("random", SHAPE, ROUNDS, seed), RunInputs())
        self.machines = {name: Client(name, TOPICS, name, patience=60) for name in HONEST}
        if odd != COORDINATOR:
            self.machines = {
                odd: Client(odd, TOPICS, odd, aggregates=aggregates, patience=60)
            } | self.machines
        self.machines[COORDINATOR] = Coordinator(state, loop.run())
        self._readers = {}

    def run(self, seconds=300):
        self.events += [(name, Connected()) for name in self.machines]
        while self.now < seconds and not {COORDINATOR, *HONEST} <= self.ends.keys():
            for _ in range(100_000):
                if not self.events:
                    break
                name, event = self.events.popleft()
                for effect in self.machines[name].handle(event, self.now):
                    self._perform(name, effect)
                if name not in self.ends and self.machines[name].deadline <= self.now:
                    self.events.append((name, Tick()))
            assert not self.events, "the parties answer each other without end"
            self.now += 0.5
            self.events += [(name, Tick()) for name in self.machines]
        return self

    def _perform(self, name, effect):
        match effect:
            case Publish(topic, message):
                payload = wire.dump(message)
                assert name == self.odd or len(payload) <= wire.MAX_MESSAGE_BYTES, f"{name} cannot send this"
                for sent in self.tamper(topic, payload) if name == self.odd else [(topic, payload)]:
                    self.events += [(reader, Received(*sent)) for reader in self._reading(sent[0])]
            case Subscribe():
                self._readers.clear()
            case Prepare():
                self.events.append((name, Prepared(MODEL.schema)))
            case Load():
                self.events.append((name, Loaded()))
            case Work(phase):
                metrics = {"loss": Mean(1, 2)} if phase == "train" else {"classes": Confusion(np.eye(2))}
                update = Update(MODEL, 2, metrics) if phase in ("seed", "train") else Update(metrics=metrics)
                self.events.append((name, Worked(update)))
            case Record():
                effect.model_dump_json()
                self.records.append(effect)
            case End():
                self.ends[name] = effect

    def _reading(self, topic):
        with suppress(KeyError):
            return self._readers[topic]
        self._readers[topic] = [
            name
            for name, machine in self.machines.items()
            if any(topic_matches_sub(pattern, topic) for pattern in machine.subscriptions)
        ]
        return self._readers[topic]
