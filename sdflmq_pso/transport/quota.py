"""Keeps a connection within what hosted brokers allow in a second. Times are passed in."""

import math
from collections import deque

# The broker counts on arrival, and the network may bring packets closer together.
WINDOW_SECONDS = 1.1
# AWS IoT Core takes one retained message a second on a topic.
RETAIN_SECONDS = WINDOW_SECONDS


class _Window:
    """The sum of the amounts that were added in the last `WINDOW_SECONDS`."""

    def __init__(self) -> None:
        self._entries: deque[tuple[float, int]] = deque()
        self._total = 0

    def total(self, now: float) -> int:
        while self._entries and self._entries[0][0] <= now - WINDOW_SECONDS:
            self._total -= self._entries.popleft()[1]
        return self._total

    def add(self, amount: int, now: float) -> None:
        self._total = self.total(now) + amount
        self._entries.append((now, amount))


class Throttle:
    """A short burst goes at once, so a round with few messages is not slowed."""

    def __init__(self, publish_rate: float | None, byte_rate: float | None) -> None:
        self._publish_rate, self._byte_rate = publish_rate or math.inf, byte_rate or math.inf
        self.received, self._sent, self._bytes = _Window(), _Window(), _Window()

    def take(self, size: int, now: float) -> bool:
        """Whether a message may go now. If so, it is counted."""
        # Received messages use up the quota too, and two thirds of the rest are left for those to come.
        # A tenth may always go, or a party that hears too much would fall silent.
        room = max((self._publish_rate - self.received.total(now)) / 3, self._publish_rate / 10)
        sent = self._sent.total(now)
        if sent and (sent + 1 > room or self._bytes.total(now) + size > self._byte_rate):
            return False
        self._sent.add(1, now)
        self._bytes.add(size, now)
        return True


class Retainer:
    """A retained message that comes too soon goes out unretained, and the latest is repeated in its turn."""

    def __init__(self) -> None:
        # The topics on which the broker may not have kept the latest payload.
        self.owed: set[str] = set()
        self._latest: dict[str, bytes] = {}
        self._next_turn: dict[str, float] = {}

    def take(self, topic: str, payload: bytes, now: float) -> bool:
        """Whether this message may be retained."""
        self._latest[topic] = payload
        if now < self._next_turn.get(topic, now):
            self.owed.add(topic)
            return False
        self.owed.discard(topic)
        self._next_turn[topic] = now + RETAIN_SECONDS
        return True

    def hurry(self) -> None:
        """Give what is owed its turn now. If the broker refuses it, it is owed again a second later."""
        self._next_turn |= dict.fromkeys(self.owed, -math.inf)

    def repeats(self, now: float) -> list[tuple[str, bytes]]:
        due = [topic for topic in self.owed if now >= self._next_turn[topic]]
        self.owed.difference_update(due)
        return [(topic, self._latest[topic]) for topic in due]
