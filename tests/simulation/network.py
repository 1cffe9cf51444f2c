"""A virtual clock, and a broker on it that drops, repeats, delays and restarts, behind links of any speed."""

import heapq
import math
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
        self.at(self.now + seconds, action, *arguments)

    def at(self, time, action, *arguments):
        heapq.heappush(self._agenda, (time, next(self._order), action, arguments))

    def step(self):
        self.now, _, action, arguments = heapq.heappop(self._agenda)
        action(*arguments)


class Pipe:
    """One direction of a link. Messages wait their turn, as in a TCP stream."""

    def __init__(self, clock, rate=math.inf, latency=0.0):
        self.rate, self.latency, self.bytes = rate, latency, 0
        self._clock, self._free_at = clock, 0.0

    def carry(self, size, action, *arguments):
        now = self._clock.now
        self._free_at = max(self._free_at, now) + size / self.rate
        self.bytes += size
        self._clock.later(self._free_at - now + self.latency, action, *arguments)

    def reset(self):
        self._free_at = 0.0


class Link:
    """`up` and `down` are bytes a second."""

    def __init__(self, clock, up=math.inf, down=math.inf, latency=0.0):
        self.up, self.down = Pipe(clock, up, latency), Pipe(clock, down, latency)
        self.cut_until = 0.0
        self._clock = clock

    @property
    def cut(self):
        return self.cut_until > self._clock.now


class Broker:
    """It also stands for the brokers of `sites`, each behind a link that carries only a bridge's topics."""

    def __init__(self, clock, random):
        self._clock, self._random = clock, random
        self.loss = self.repeats = self.lateness = 0.0
        self.up = True
        self.sites = {}
        self._sessions, self._retained, self._readers = {}, {}, {}

    def connect(self, party):
        if not party.alive or party in self._sessions:
            return
        if not self.up or party.link.cut:
            self._clock.later(1, self.connect, party)
            return
        session = self._sessions[party] = object()
        self._readers.clear()
        party.hear(Connected())
        for topic, payload in self._retained.items():
            if party in self._reading(topic, party.site):
                party.link.down.carry(len(payload), self._deliver, party, session, topic, payload)

    def disconnect(self, party, will, pause=1):
        if self._sessions.pop(party, None):
            self._readers.clear()
            party.link.up.reset()
            party.link.down.reset()
            if will:
                last = party.machine.will
                self._route(party.site, last.topic, wire.dump(last.message), last.retain)
            party.hear(Disconnected())
            self._clock.later(pause, self.connect, party)

    def resubscribe(self):
        self._readers.clear()

    def restart(self, seconds, persistent):
        self.up = False
        for party in list(self._sessions):
            self.disconnect(party, will=False)
        if not persistent:
            self._retained.clear()
        self._clock.later(seconds, setattr, self, "up", True)

    def publish(self, party, publish):
        if (session := self._sessions.get(party)) and not party.link.cut:
            payload = wire.dump(publish.message)
            party.link.up.carry(
                len(publish.topic) + len(payload), self._arrive, party, session, publish, payload
            )

    def _arrive(self, party, session, publish, payload):
        # A party that leaves in good order waits until its last message is out.
        if (self._sessions.get(party) is session or party.end) and not party.link.cut:
            self._route(party.site, publish.topic, payload, publish.retain)

    def _route(self, origin, topic, payload, retain):
        if retain:
            self._retained[topic] = payload
        self._spread(origin, topic, payload)
        size = len(topic) + len(payload)
        for site, link in self.sites.items():
            if link.cut:
                continue
            if origin == site and f"/up/{site}/" in topic:
                link.up.carry(size, self._spread, None, topic, payload)
            elif not origin and (f"/down/{site}/" in topic or matches("+/+/+/coordinator", topic)):
                link.down.carry(size, self._spread, site, topic, payload)

    def _spread(self, site, topic, payload):
        random = self._random
        for party in self._reading(topic, site):
            for _ in range((random.random() >= self.loss) + (random.random() < self.repeats)):
                message = party, self._sessions[party], topic, payload
                if random.random() < self.lateness:
                    self._clock.later(random.uniform(0, 6), self._deliver, *message)
                else:
                    party.link.down.carry(len(topic) + len(payload), self._deliver, *message)

    def _deliver(self, party, session, topic, payload):
        if self._sessions.get(party) is session and not party.link.cut:
            party.hear(Received(topic, payload))

    def _reading(self, topic, site):
        if (topic, site) not in self._readers:
            self._readers[topic, site] = [
                party
                for party in self._sessions
                if party.site == site
                and any(
                    matches(p, topic)
                    for p in (*party.machine.subscriptions, *party.machine.optional_subscriptions)
                )
            ]
        return self._readers[topic, site]

    def reconnect_bridge(self, site):
        for topic, payload in self._retained.items():
            self._spread(site, topic, payload)
