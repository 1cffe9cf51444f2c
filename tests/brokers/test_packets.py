"""The packets that bypass paho, against those that paho writes."""

import random

import paho.mqtt.client as paho
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from sdflmq_pso.transport.packets import Incoming, Splitter, publish_packet

PINGRESP = b"\xd0\x00"


def by_paho(message, v5, properties=None, qos=None):
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5 if v5 else paho.MQTTv311)
    client._sock, client._packet_queue = object(), lambda _, packet, *__: bytes(packet)
    topic, payload, retained, number, *_ = message
    try:
        qos = qos or int(number is not None)
        return client._send_publish(
            number or 0, topic.encode(), payload, qos, retained, properties=properties
        )
    finally:
        client._sock = None


@pytest.mark.parametrize("v5", [False, True])
def test_a_packet_is_what_paho_would_send_at_each_length_of_its_length(v5):
    for size in (0, *range(120, 126), *range(16_376, 16_382), *range(2_097_144, 2_097_150)):
        message = Incoming("é/t", bytes(size), size % 2 == 1, None)
        assert publish_packet(*message[:3], v5=v5) == by_paho(message, v5)


@pytest.mark.parametrize("v5", [False, True])
def test_a_stream_gives_the_same_packets_however_it_is_cut(v5):
    draw, properties = random.Random(0), Properties(PacketTypes.PUBLISH)
    properties.UserProperty = ("key", "v" * 200)
    messages = [
        Incoming(f"ü/{n}", draw.randbytes(draw.choice([0, 1, 130, 17_000])), n % 3 == 0, n % 2 * 257 or None)
        for n in range(40)
    ]
    exactly_once = by_paho(messages[1], v5, qos=2)
    stream = PINGRESP.join(by_paho(m, v5, draw.choice([None, properties])) for m in messages) + exactly_once
    expected = [*[packet for message in messages for packet in (message, PINGRESP)][:-1], exactly_once]
    for most in (3, 200, 50_000, len(stream)):
        splitter, found, at = Splitter(v5=v5), [], 0
        while at < len(stream):
            found += splitter.feed(stream[at : (at := at + draw.randint(1, most))])
        assert found == expected
    huge = Incoming("t", bytes(400_000), False, 7)
    stream, splitter, found = by_paho(huge, v5) + stream, Splitter(v5=v5, max_payload=17_000), []
    for at in range(0, len(stream), 30_001):
        found += splitter.feed(stream[at : at + 30_001])
    assert found == [huge._replace(payload=b"", too_long=True), *expected]


@pytest.mark.parametrize(
    "packet",
    [b"\x30\xff\xff\xff\xff\x01", b"\x30\x03\x00\x09t", b"\x30\x03\x00\x01t", b"\x30\x04\x00\x01\xff\x00"],
)
def test_a_malformed_packet_is_refused_and_takes_nothing_from_the_next(packet):
    with pytest.raises(ValueError, match=r"length|header|utf-8"):
        Splitter(v5=True).feed(packet + PINGRESP * 9)
