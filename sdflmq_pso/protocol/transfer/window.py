"""How many chunks may be on their way at once."""

import math

# A sender's heartbeats wait behind its chunks, so it keeps only about this much of them queued.
QUEUE_SECONDS = 0.5
# A longer round trip is taken to be a queue, or a receiver that was not ready.
LONGEST_ROUND_TRIP = 2.0
FIRST_BYTES, GROWTH = 32_000, 8
# Sixteen senders with a full credit each stay under the 1,000 messages that Mosquitto queues.
CREDIT_BYTES, FEWEST_CREDITS, MOST_CREDITS = 1_920_000, 16, 48
# What all children of one parent may send before it has answered.
UNASKED_BYTES, UNASKED_CHUNKS = 4_000_000, 256
_UNASKED_BYTES_EACH = 256_000


def credit_chunks(chunk_bytes: int) -> int:
    """How far a receiver lets a sender run ahead."""
    return max(FEWEST_CREDITS, min(MOST_CREDITS, CREDIT_BYTES // chunk_bytes))


def unasked_chunks(chunk_bytes: int, senders: int) -> int:
    """How many chunks each of `senders` may send with its offer."""
    together = min(UNASKED_CHUNKS, UNASKED_BYTES // chunk_bytes)
    return min(max(2, _UNASKED_BYTES_EACH // chunk_bytes), together // senders)


class Window:
    """Follows the rate at which credits return. It outlives a transfer, so the next starts at full speed."""

    def __init__(self) -> None:
        self._bytes = float(FIRST_BYTES)
        self._round_trip = LONGEST_ROUND_TRIP

    def restart(self) -> None:
        """The next receiver may be further away."""
        self._round_trip = LONGEST_ROUND_TRIP

    def chunks(self, chunk_bytes: int) -> int:
        return max(2, min(credit_chunks(chunk_bytes), math.floor(self._bytes / chunk_bytes)))

    def measure(self, in_flight: int, seconds: float) -> None:
        """A message was answered after `seconds`, with `in_flight` bytes on their way when it left."""
        self._round_trip = min(self._round_trip, seconds)
        if in_flight:
            # Little's law: what is in flight is the rate times the delay.
            fitting = in_flight * (self._round_trip + QUEUE_SECONDS) / max(seconds, 1e-6)
            grown = max(self._bytes, min(fitting, GROWTH * in_flight))
            self._bytes = fitting if fitting < in_flight else grown
