"""A virtual clock, and a broker on it that drops, repeats, delays and restarts."""

import heapq
from functools import cache
from itertools import count

from paho.mqtt.client import topic_matches_sub

from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.events import Connected, Disconnected, Received

matches = cache(topic_matches_sub)


class Clock:
    def __init__(self):
        self.now = 0.0
        self._agenda, self._order = [], count()

    def later(self, seconds, action, *arguments):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action, arguments))

    def step(self):
        self.now, _, action, arguments = heapq.heappop(self._agenda)
        action(*arguments)


class Broker:
    def __init__(self, clock, random):
        self._clock, self._random = clock, random
        self.loss = self.repeats = self.lateness = 0.0
        self.up = True
        self._sessions, self._retained, self._readers = {}, {}, {}

    def connect(self, party):
        if not party.alive or party in self._sessions:
            return
        if not self.up or party.cut_until > self._clock.now:
            self._clock.later(1, self.connect, party)
            return
        session = self._sessions[party] = object()
        self._readers.clear()
        party.hear(Connected())
        for topic, payload in self._retained.items():
            if party in self._reading(topic):
                self._deliver(party, session, topic, payload)

    def disconnect(self, party, will):
        if self._sessions.pop(party, None):
            self._readers.clear()
            if will:
                self._spread(party.machine.will)
            party.hear(Disconnected())
            self._clock.later(1, self.connect, party)

    def restart(self, seconds, persistent):
        self.up = False
        for party in list(self._sessions):
            self.disconnect(party, will=False)
        if not persistent:
            self._retained.clear()
        self._clock.later(seconds, setattr, self, "up", True)

    def publish(self, party, publish):
        if party in self._sessions and party.cut_until <= self._clock.now:
            self._spread(publish)

    def _spread(self, publish):
        random, payload = self._random, wire.dump(publish.message)
        if publish.retain:
            self._retained[publish.topic] = payload
        for party in self._reading(publish.topic):
            for _ in range((random.random() >= self.loss) + (random.random() < self.repeats)):
                delay = random.uniform(0, 6) if random.random() < self.lateness else party.latency
                self._clock.later(delay, self._deliver, party, self._sessions[party], publish.topic, payload)

    def _deliver(self, party, session, topic, payload):
        if self._sessions.get(party) is session and party.cut_until <= self._clock.now:
            party.hear(Received(topic, payload))

    def _reading(self, topic):
        if topic not in self._readers:
            self._readers[topic] = [
                party
                for party in self._sessions
                if any(matches(pattern, topic) for pattern in party.machine.subscriptions)
            ]
        return self._readers[topic]
