"""Keeps the messages of any one second under a stated rate."""

from collections import deque

# The broker counts on arrival, and the network may bring messages closer together.
WINDOW_SECONDS = 1.1


class Throttle:
    """A burst up to the rate goes at once, so a round with few messages is not slowed."""

    def __init__(self, rate: float) -> None:
        self._sent: deque[float] = deque(maxlen=int(rate))

    def take(self, now: float) -> float:
        """Count a message and return 0, or return the seconds until one may go."""
        if len(self._sent) == self._sent.maxlen and (wait := self._sent[0] + WINDOW_SECONDS - now) > 0:
            return wait
        self._sent.append(now)
        return 0
