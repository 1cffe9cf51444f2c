"""Finds the largest chunk that a broker passes on.

A message over a broker's limit is dropped in silence or ends the connection, and MQTT 3.1.1 has no way to
ask for the limit. So a large probe is sent to oneself, and then a small one. Hosted brokers may swap the two,
so the large one counts as lost only some time after the small one is back.
"""

import queue
import time
from contextlib import closing

from sdflmq_pso.errors import Error, RunError
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.fields import MAX_CHUNK_BYTES, MIN_CHUNK_BYTES
from sdflmq_pso.protocol.messages import Probe
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.connection import Connection
from sdflmq_pso.transport.link import TOPIC_BYTES

_PATIENCE = 60.0
_OVERTAKING_SECONDS = 1.0
# This size is tried first. A link that takes longer for it has no use for larger chunks, and trying the
# largest would hold up the start for half a minute.
_SMALL_BYTES, _SLOW_SECONDS = MAX_CHUNK_BYTES // 16, 1.5


def largest_chunk(address: Address, topics: Topics, session: str) -> int:
    sizes = [size for shift in range(20) if (size := MAX_CHUNK_BYTES >> shift) >= MIN_CHUNK_BYTES]
    with closing(_Prober(address, topics.inbox(COORDINATOR, COORDINATOR), session)) as prober:
        began = time.monotonic()
        if not prober.passes(_SMALL_BYTES):
            found = next((size for size in sizes if size < _SMALL_BYTES and prober.passes(size)), None)
        elif time.monotonic() - began > _SLOW_SECONDS:
            found = _SMALL_BYTES
        else:
            found = next(size for size in sizes if size <= _SMALL_BYTES or prober.passes(size))
    if not found:
        raise RunError(f"the broker at {address} does not pass on even a chunk of {sizes[-1]:,} bytes")
    return found


class _Prober:
    def __init__(self, address: Address, topic: str, session: str) -> None:
        self._address, self._topic, self._session = address, topic, session
        # Payloads, changes of the link's state, and errors.
        self._events: queue.SimpleQueue[bytes | bool | Error] = queue.SimpleQueue()
        self._online, self._count = False, 0
        self._connection = Connection(
            address,
            [topic],
            on_message=lambda _, payload: self._events.put(payload),
            on_state=self._events.put,
            on_error=self._events.put,
            echoes=[topic],
        )
        self._connection.open()
        self.close = self._connection.close

    def passes(self, chunk_bytes: int) -> bool:
        """A link may also break by chance, so a size that ended one has a second try."""
        return bool(self._try(chunk_bytes) or (not self._online and self._try(chunk_bytes)))

    def _try(self, chunk_bytes: int) -> bool:
        deadline, overtaken = time.monotonic() + _PATIENCE, False
        # Each try has its own small probe, since an earlier one may still be under way.
        self._count += 1
        large, small = (
            wire.dump(Probe(session=self._session, padding=" " * size))
            for size in (chunk_bytes + TOPIC_BYTES, self._count)
        )
        try:
            while not self._online:
                self._next(deadline)
            began = time.monotonic()
            # At QoS 1, a refusal of the large one would be an error.
            self._connection.publish(self._topic, large, qos=0)
            self._connection.publish(self._topic, small)
            while (event := self._next(deadline)) != large and self._online:
                if event == small:
                    now = time.monotonic()
                    deadline, overtaken = now + _OVERTAKING_SECONDS + 2 * (now - began), True
        except queue.Empty:
            if overtaken:
                return False
            raise RunError(
                f"the broker at {self._address} has passed nothing on for {_PATIENCE:g} s"
            ) from None
        return event == large

    def _next(self, deadline: float) -> bytes | bool:
        event = self._events.get(timeout=max(0, deadline - time.monotonic()))
        if isinstance(event, Error):
            raise event
        if isinstance(event, bool):
            self._online = event
        return event
