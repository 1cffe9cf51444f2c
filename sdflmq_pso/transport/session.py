"""A persistent session: the broker keeps each message for this party until the party has acknowledged it."""

from collections.abc import Callable
from typing import NamedTuple

from sdflmq_pso.protocol.wire import MAX_MESSAGE_BYTES

# What a broker of MQTT 5 may send ahead of the acknowledgements. Under 3.1.1 the broker decides.
MAX_UNACKNOWLEDGED = 1000
# As a session's expiry interval, this means never (MQTT 5.0, 3.1.2.11.2).
NEVER = 0xFFFFFFFF


class Delivery(NamedTuple):
    """Call `acknowledge` once for each delivery, in the order of their arrival, from any thread.

    It does nothing at QoS 0, or if the link has broken since. The broker then sends the message again, as a
    `duplicate` with the same `number`. What was published at QoS 0 before the call leaves before it.
    """

    topic: str
    # None if it was longer than the session's `max_payload`.
    payload: bytes | None
    retained: bool
    # None at QoS 0.
    number: int | None
    duplicate: bool
    acknowledge: Callable[[], None]


class Session(NamedTuple):
    """The broker knows a session by its `client_id`, and keeps the topic filters of earlier connections too.

    `on_delivery` runs on the connection's thread, and only while the connection is up.
    """

    client_id: str
    on_delivery: Callable[[Delivery], None]
    max_payload: int = MAX_MESSAGE_BYTES
