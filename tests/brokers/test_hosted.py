"""What hosted brokers refuse, and how that is reported. Their quotas are in test_quotas.py."""

import resource
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from sdflmq_pso.errors import InputError, RunError
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.runtime import probe
from sdflmq_pso.transport import connection
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.site import site_of
from tests.brokers import servers
from tests.brokers.relay import CONNECT, PUBLISH, SUBSCRIBE, Relay, kind, packets, until_one
from tests.brokers.servers import Party, await_passage, plain, running, shipped


def test_every_connection_has_the_given_client_id(each_broker, federation):
    strangers = []

    def stranger(packet):
        if kind(packet) == CONNECT and federation.encode() not in packet:
            strangers.append(packet)
        return strangers

    with Relay(each_broker, until_one(stranger)) as relay:
        address = Address.parse(relay.url, client_id=federation)
        assert site_of(address) is None
        assert probe.largest_chunk(address, Topics(federation), "probe") == 120_000
        with Party(relay.url, [federation], client_id=federation) as party:
            await_passage(party, party, federation)
            assert party.states.empty()
    assert not strangers


def test_two_parties_with_one_client_id_are_told(mosquitto, federation, caplog):
    with Party(mosquitto, [], client_id=federation), Party(mosquitto, [], client_id=federation):
        servers.until(lambda: "another party may be using" in caplog.text or "taken over" in caplog.text)


def test_an_optional_subscription_may_end_the_connection(mosquitto, federation):
    forbidden = until_one(lambda packet: kind(packet) == SUBSCRIBE and b"sdflmq/site" in packet)
    with Relay(mosquitto, forbidden) as relay:
        assert site_of(Address.parse(relay.url)) is None
        with Party(relay.url, [federation], optional=["sdflmq/site/+"]) as party:
            await_passage(party, party, federation)


def test_the_probe_waits_for_a_large_message_that_a_small_one_has_overtaken(mosquitto, federation):
    def small_first(stream):
        held = None
        for packet in packets(stream):
            if len(packet) > 1000:
                held = packet
                continue
            yield packet
            if held and kind(packet) == PUBLISH:
                time.sleep(0.2)
                yield held
                held = None

    with Relay(mosquitto, down=small_first) as relay:
        assert probe.largest_chunk(Address.parse(relay.url), Topics(federation), "probe") == 120_000


def test_a_topic_of_over_256_bytes_is_named(mosquitto, caplog, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 1)
    topic = Topics("工" * 64).member("厂" * 30)
    with Relay(mosquitto, until_one(lambda packet: topic.encode() in packet)) as relay:
        with pytest.raises(InputError, match="has 300 bytes, and hosted brokers allow 256"):
            Party(relay.url, ["t"], will=(topic, b"gone", False)).connection.open()
        with Party(relay.url, []) as party:
            party.publish(topic, b"x")
            assert party.states.get(timeout=30) is False
    assert "hosted brokers allow 256" in caplog.text


@pytest.mark.parametrize(
    ("setting", "cause"), [("retain_available false", "retained"), ("max_qos 0", "QoS 1")]
)
def test_what_a_broker_lacks_is_named(tmp_path, setting, cause):
    with running(plain(tmp_path, f"{setting}\n")) as server, pytest.raises(InputError, match=cause):
        Party(server.url, ["t"]).connection.open()


def test_a_broker_that_refuses_a_will_without_a_word_is_suspected_of_that(mosquitto, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 1)
    refusing = Relay(mosquitto, until_one(lambda packet: b"last words" in packet))
    with refusing, pytest.raises(RunError, match="lack last wills, retained messages or QoS 1"):
        Party(refusing.url, ["t"], will=("t", b"last words", True)).connection.open()


def test_a_name_that_nats_cannot_carry_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 2)
    (server,) = shipped(servers.nats, tmp_path, "nats-1.conf")
    config = tmp_path / "nats-1.conf"
    config.write_text(config.read_text().partition("cluster {")[0])
    with running(server):
        with pytest.raises(InputError, match=r"'pi\.local' holds a dot"):
            Party(server.url, ["t"], will=("member/pi.local", b"gone", False)).connection.open()
        with pytest.raises(InputError, match="'my plant' holds a space"):
            Party(server.url, ["my plant/t"]).connection.open()


def test_many_open_files_work_and_too_many_are_named(mosquitto, federation):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, limits[1]))
        for _ in range(1100):
            stack.enter_context(Path(__file__).open("rb"))
        with Party(mosquitto, [federation]) as party:
            await_passage(party, party, federation)
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
        with pytest.raises(InputError, match="too many open files"):
            Party(mosquitto, [federation]).connection.open()
