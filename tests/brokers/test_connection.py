import gc
import signal
import socket
from contextlib import ExitStack, suppress

import psutil
import pytest
from paho.mqtt import subscribe

from sdflmq_pso.brokers.local import free_port
from sdflmq_pso.errors import RunError
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.runtime.probe import largest_chunk
from sdflmq_pso.transport import connection
from sdflmq_pso.transport.address import Address
from tests.brokers.servers import Party, background, federate, plain, running, until


def node(party):
    return (link := party.connection._link) and link.node


def no_delay(party):
    return party.connection._link._pump.socket().getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_after_a_restart_it_is_subscribed_again_with_nagle_off_and_nothing_leaked(tmp_path):
    with running(plain(tmp_path)) as server, Party(server.url, ["t"]) as party:
        assert no_delay(party)
        gc.collect()
        descriptors = psutil.Process().num_fds()
        server.kill()
        assert party.states.get(timeout=30) is False
        party.publish("t", b"stale")
        server.start()
        assert party.states.get(timeout=30) is True
        assert no_delay(party)
        party.publish("t", b"fresh")
        assert party.hear() == ("t", b"fresh")
        until(lambda: psutil.Process().num_fds() <= descriptors, 10)


def test_an_echo_is_not_passed_on(each_broker, federation):
    with Party(each_broker, [federation], echoes=[federation]) as party:
        party.publish(federation, b"first")
        assert party.hear() == (federation, b"first")


def test_a_retained_message_reaches_only_its_subscribers(each_broker, federation):
    theirs, ours = f"{federation}/theirs", f"{federation}/ours"
    with Party(each_broker, [theirs]) as other:
        other.publish(theirs, b"kept", retain=True)
        assert other.hear() == (theirs, b"kept")
        with Party(each_broker, [theirs]) as late, Party(each_broker, [ours]) as party:
            assert late.hear() == (theirs, b"kept")
            party.publish(ours, b"first")
            assert party.hear() == (ours, b"first")


def test_parties_spread_over_the_nodes_that_answer_and_leave_a_dead_one(tmp_path):
    with running(plain(tmp_path)) as one, running(plain(tmp_path)) as two, ExitStack() as stack:
        urls = f"mqtt://127.0.0.1:{free_port()},{one.url},{two.url}"
        # All 30 choose alike once in 500 million times.
        parties = [stack.enter_context(Party(urls, ["t"])) for _ in range(30)]
        assert {node(party).port for party in parties} == {one.port, two.port}
        one.kill()
        until(lambda: {str(node(party)) for party in parties} == {two.url})
        parties[0].publish("t", b"all here")
        assert {party.hear() for party in parties} == {("t", b"all here")}


def test_a_frozen_node_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "FAILOVER_SECONDS", 1)
    one, two = plain(tmp_path), plain(tmp_path, name="other")
    with running(one, two), Party(f"{one.url},{two.url}", ["t"]) as party:
        used, other = (one, two) if node(party).port == one.port else (two, one)
        used.process.send_signal(signal.SIGSTOP)
        until(lambda: str(node(party)) == other.url)


@pytest.mark.parametrize("limit", ["max_packet_size", "message_size_limit"])
def test_an_8_mb_model_crosses_a_broker_capped_at_64_kib(tmp_path, limit):
    with running(plain(tmp_path, f"{limit} 65536\n")) as server:
        assert largest_chunk(Address.parse(server.url), Topics("default"), "probe") == 60_000
        clients = {"a": {}, "b": {}, "c": {}}
        federate(tmp_path / "run", server.url, clients, size=2**21, rounds=1, codec="binary")


@pytest.mark.parametrize("limit", ["max_packet_size", "message_size_limit"])
def test_a_message_that_cannot_be_cut_to_the_cap_is_an_error(tmp_path, limit):
    with running(plain(tmp_path, f"{limit} 2000\n")) as server, Party(server.url, ["t"]) as party:
        party.publish("t", bytes(3000))
        assert "3,0" in (text := str(party.errors.get(timeout=10)))
        assert "limit" in text


def test_a_cap_below_the_smallest_chunk_is_an_error(tmp_path):
    server = plain(tmp_path, "max_packet_size 1000\n")
    with running(server), pytest.raises(RunError, match="does not pass on even a chunk"):
        largest_chunk(Address.parse(server.url), Topics("default"), "probe")


def test_a_server_that_is_no_broker_is_an_error(monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.5)

    def serve(listener):
        with suppress(OSError):
            while True:
                with listener.accept()[0] as peer:
                    peer.recv(1000)
                    peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n" * 10)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        background(serve, listener)
        with pytest.raises(RunError, match="no broker at"):
            Party(f"mqtt://127.0.0.1:{listener.getsockname()[1]}", ["t"]).connection.open()


def test_a_wait_for_the_broker_is_told_once(monkeypatch, caplog):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 1.5)
    monkeypatch.setattr(connection, "_TELL_SECONDS", 0)
    with pytest.raises(RunError, match="no broker at"):
        Party(f"mqtt://127.0.0.1:{free_port()}", []).connection.open()
    assert caplog.text.count("still waiting for a broker at") == 1


def test_a_users_own_subscriber_gets_only_the_retained_messages_that_it_asks_for(each_broker, federation):
    ours, theirs = f"{federation}/ours", f"{federation}/theirs"
    with Party(each_broker, [ours, theirs]) as party:
        for topic in (ours, theirs):
            party.publish(topic, b"kept", retain=True)
            party.hear()
        port = Address.parse(each_broker).nodes[0].port
        assert subscribe.simple(theirs, hostname="127.0.0.1", port=port).topic == theirs
