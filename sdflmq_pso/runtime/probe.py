"""Finds the largest chunk that a broker passes on.

A message over a broker's limit is dropped in silence or ends the connection, and MQTT 3.1.1 has no way to
ask for the limit. So a large probe is sent to oneself, and then a small one: whichever returns first decides.
"""

import queue

from sdflmq_pso.errors import Error, RunError
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.messages import MAX_CHUNK_BYTES, MIN_CHUNK_BYTES, Probe
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.connection import Connection
from sdflmq_pso.transport.link import TOPIC_BYTES

_PATIENCE = 20.0


def largest_chunk(address: Address, topics: Topics, incarnation: str) -> int:
    size = MAX_CHUNK_BYTES
    while size >= MIN_CHUNK_BYTES:
        if _passes(address, topics.inbox(COORDINATOR, COORDINATOR), incarnation, size + TOPIC_BYTES):
            return size
        size //= 2
    raise RunError(f"the broker at {address} does not pass on even a chunk of {2 * size:,} bytes")


def _passes(address: Address, topic: str, incarnation: str, size: int) -> bool:
    large, small = (wire.dump(Probe(incarnation=incarnation, padding=" " * n)) for n in (size, 0))
    answers: queue.SimpleQueue[bool | Error] = queue.SimpleQueue()
    connection = Connection(
        address,
        [topic],
        on_message=lambda _, payload: answers.put(payload == large) if payload in (large, small) else None,
        on_state=lambda online: None if online else answers.put(False),
        on_error=answers.put,
        echoes=[topic],
    )
    connection.open()
    try:
        # At QoS 1, a refusal of the large one would be an error.
        connection.publish(topic, large, qos=0)
        connection.publish(topic, small)
        answer = answers.get(timeout=_PATIENCE)
    except queue.Empty:
        raise RunError(f"the broker at {address} has passed nothing on for {_PATIENCE:g} s") from None
    finally:
        connection.close()
    if isinstance(answer, Error):
        raise answer
    return answer
