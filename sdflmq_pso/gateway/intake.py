"""Decides what becomes of each message from the sensors' broker. It touches no disk after its start."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sdflmq_pso.gateway.history import History, in_force
from sdflmq_pso.gateway.payloads import Fields, is_sensor, parse, place_of
from sdflmq_pso.gateway.rejects import MAX_FIELDS, MAX_SERIES, Flaw, Reject, RejectedError, Tally
from sdflmq_pso.gateway.store import Reading, Store
from sdflmq_pso.gateway.times import MINUTE, Clock, TimeReader
from sdflmq_pso.protocol.sensor_topics import MAX_TOPIC, SensorTopics
from sdflmq_pso.transport.session import MAX_UNACKNOWLEDGED, Delivery

# So many of the latest readings are recognised if the broker delivers them again.
_UNSURE = 4 * MAX_UNACKNOWLEDGED
# After so many messages of the other kind, a topic has changed between objects and bare values.
_STRAYS = 20


class Taken(NamedTuple):
    """A reading that is not `new` is stored already, but its answer may never have left."""

    reading: Reading
    new: bool = True
    # True if it overrules earlier readings, whose clock was ahead.
    corrects: bool = False


@dataclass(slots=True)
class _Topic:
    clock: Clock
    content: Fields | float
    heard: int
    # The fields that have been numbers.
    numbers: set[str] = field(default_factory=set)
    # The messages in a row that were bare values where it has objects, or the reverse.
    strays: int = 0


class Intake:
    """One thread at a time."""

    def __init__(self, store: Store, history: History, topics: SensorTopics, tally: Tally) -> None:
        self._store, self._history, self._topics, self._tally = store, history, topics, tally
        newest = store.newest(_UNSURE)
        self.last_id, self._heard = (newest[-1].id, newest[-1].heard) if newest else (0, 0)
        self._packets = {reading.packet: reading for reading in newest}
        self.recall(history.times)

    def recall(self, times: TimeReader) -> None:
        """Go on from the stored readings, with this way to find a reading's time."""
        self.times, self._known = times, dict[str, _Topic]()
        for last in self._history.last_readings():
            readings = in_force(self._store.latest(last.topic, 8), times)
            clock = Clock([reading.time for reading in readings], own=last.time != last.heard)
            known = self._enter(last.topic, _Topic(clock, last.content, last.heard))
            for reading in readings:
                known.numbers |= _numbers(reading.content)

    @property
    def topics(self) -> int:
        return len(self._known)

    def forget(self, before: int) -> list[str]:
        """Make room for other topics, in place of those last heard before this time. Gives their series."""
        silent = [topic for topic, known in self._known.items() if known.heard < before]
        return [self._leave(topic) for topic in silent]

    def take(self, message: Delivery, now: int) -> Taken | None:
        topic = message.topic
        if topic not in self._known and not (self._topics.wants(topic) and is_sensor(topic, message.payload)):
            return None
        # Readings that come in one packet keep their order in time.
        heard = self._heard = self._heard + 1 if 0 <= self._heard - now < MINUTE else now
        try:
            return self._take(message, heard)
        except RejectedError as rejected:
            self._tally.add(rejected.reason, topic)
            return None

    def _take(self, message: Delivery, heard: int) -> Taken:
        topic, (content, flawed) = message.topic, parse(message.payload)
        earlier = self._packets.get(message.number) if message.duplicate else None
        if earlier and (earlier.topic, earlier.content) == (topic, content):
            self._tally.add(Reject.REPEAT, topic)
            return Taken(earlier, new=False)
        known = self._known.get(topic)
        # Only its own time could show that a retained message is not the one that came at the last start.
        if known and message.retained and self.times.stamp(content) is None:
            raise RejectedError(Reject.REPEAT)
        if not known or isinstance(content, dict) != isinstance(known.content, dict):
            known = self._admit(topic, content, known)
        last = known.clock.last
        if isinstance(content, dict):
            time = self._time_of(content, known, heard)
            self._note_flaws(topic, content, known, flawed)
        else:
            time = known.clock.arrival(heard)
        known.content, known.heard, known.strays = content, heard, 0
        if last is None:
            self._enter(topic, known)
        if corrects := last is not None and time <= last:
            self._tally.add(Flaw.CLOCK_CORRECTED, topic)
        self.last_id += 1
        self._packets.pop(message.number, None)
        self._packets[message.number] = reading = Reading(
            self.last_id, topic, time, heard, message.number, False, content
        )
        if len(self._packets) > _UNSURE:
            del self._packets[next(iter(self._packets))]
        return Taken(reading, corrects=corrects)

    def _admit(self, topic: str, content: Fields | float, known: _Topic | None) -> _Topic:
        """A topic is new, or changes between objects and bare values."""
        if len(topic) > MAX_TOPIC:
            raise RejectedError(Reject.TOO_LARGE)
        if not known and len(self._known) >= MAX_SERIES:
            raise RejectedError(Reject.TOO_MANY_SERIES)
        bare = not isinstance(content, dict)
        if known:
            known.strays += 1
            # If one bare value came before an object, the value was the likelier junk.
            if known.strays < _STRAYS and (bare or len(known.clock) > 1):
                raise RejectedError(Reject.JUNK)
        if bare and len(self._history.joined.get(place_of(topic)[0], ())) >= MAX_FIELDS:
            raise RejectedError(Reject.TOO_MANY_FIELDS)
        return _Topic(Clock([]), content, 0, _numbers(content))

    def _time_of(self, fields: Fields, known: _Topic, heard: int) -> int:
        stamps = self.times.fields(fields)
        if not any(
            name not in stamps and (isinstance(value, float) or name not in known.numbers)
            for name, value in fields.items()
        ):
            raise RejectedError(Reject.JUNK)
        if (stamp := self.times.stamp(fields)) is not None:
            return known.clock.judge(self.times.read(stamp), heard)
        return known.clock.arrival(heard)

    def _note_flaws(self, topic: str, fields: Fields, known: _Topic, flawed: bool) -> None:
        numbers = _numbers(fields)
        if numbers != known.numbers:
            flawed |= any(name in fields for name in known.numbers - numbers)
            known.numbers = both if len(both := known.numbers | numbers) <= MAX_FIELDS else numbers
        if flawed:
            self._tally.add(Flaw.BAD_VALUE, topic)
        if isinstance(before := known.content, dict) and fields.keys() != before.keys():
            if fields.keys() - before.keys():
                self._tally.add(Flaw.NEW_FIELD, topic)
            if before.keys() - fields.keys():
                self._tally.add(Flaw.MISSING_FIELD, topic)

    def _enter(self, topic: str, known: _Topic) -> _Topic:
        if topic in self._known:
            self._leave(topic)
        self._known[topic] = known
        if not isinstance(known.content, dict):
            series, joined = place_of(topic)[0], self._history.joined
            joined[series] = tuple(sorted({*joined.get(series, ()), topic}))
        return known

    def _leave(self, topic: str) -> str:
        if isinstance(self._known.pop(topic).content, dict):
            return topic
        series, joined = place_of(topic)[0], self._history.joined
        joined[series] = tuple(other for other in joined[series] if other != topic)
        if not joined[series]:
            del joined[series]
        return series


def _numbers(content: Fields | float) -> set[str]:
    fields = content if isinstance(content, dict) else {}
    return {name for name, value in fields.items() if isinstance(value, float)}
