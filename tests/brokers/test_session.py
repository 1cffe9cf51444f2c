"""A persistent session loses no message that its party has not acknowledged."""

import queue
from contextlib import closing, contextmanager

import pytest
from paho.mqtt.client import MQTTv5, MQTTv311

from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.connection import Connection
from sdflmq_pso.transport.session import Session
from tests.brokers.servers import Party


@pytest.mark.parametrize("version", [MQTTv5, MQTTv311])
def test_what_was_not_acknowledged_or_came_meanwhile_is_delivered_next_time(mosquitto, federation, version):
    @contextmanager
    def connected():
        deliveries = queue.Queue()
        session = Session(federation, deliveries.put, max_payload=9)
        with closing(Connection(Address.parse(mosquitto), [federation], session=session)) as connection:
            connection._versions = (version,)
            connection.open()
            yield lambda: deliveries.get(timeout=30)

    with Party(mosquitto, []) as sensor:
        with connected() as take:
            sensor.publish(federation, b"stored")
            sensor.publish(federation, b"dropped")
            take().acknowledge()
            dropped = take()
        sensor.publish(federation, b"far too long" * 50_000)
        sensor.publish(federation, b"meanwhile")
        with connected() as take:
            dropped.acknowledge()
            again = [take(), take(), take()]
    assert (dropped.payload, dropped.duplicate) == (b"dropped", False)
    assert [(own.payload, own.duplicate) for own in again] == [
        (b"dropped", True),
        (None, False),
        (b"meanwhile", False),
    ]
    assert again[0].number == dropped.number
