"""Runs over the bridged sites and the cluster in broker/, in each of which a node is killed in mid-round."""

import time

import pytest

from sdflmq_pso.errors import Error
from sdflmq_pso.transport import connection
from tests.brokers import servers
from tests.brokers.servers import Party, federate, running, shipped, until


@pytest.fixture
def in_order(monkeypatch):
    """Each party tries its URLs as given, so that the test knows who is on the node that dies."""
    monkeypatch.setattr(connection.random.SystemRandom, "sample", lambda _, nodes, count: list(nodes))


def urls(*nodes):
    return ",".join(node.url for node in nodes)


def passes(source, target):
    topic = "sdflmq/v1/ready/coordinator"
    try:
        with Party(target.url, [topic]) as listener, Party(source.url, ["unused"]) as speaker:
            speaker.publish(topic, b"?")
            time.sleep(0.1)
            return not listener.messages.empty()
    except Error:
        return False


def kill_in_round_2(node, client):
    return lambda name, round: node.kill() if (name, round) == (client, 2) else None


def test_bridged_sites(tmp_path, in_order):
    files = ("bridge-hub.conf", "bridge-site-a.conf", "bridge-site-b.conf")
    hub, a, b = shipped(servers.mosquitto, tmp_path, *files)
    with running(hub), running(a, b):
        until(lambda: passes(a, b))
        clients = {name: {"broker": urls(a, hub)} for name in ("a-1", "a-2")}
        clients |= {name: {"broker": b.url} for name in ("b-1", "b-2")}
        federate(tmp_path / "run", hub.url, clients, size=50_000, rounds=3, during=kill_in_round_2(a, "b-1"))
        assert a.process.poll() is not None


def test_nats_cluster(tmp_path, in_order):
    with running(*shipped(servers.nats, tmp_path, "nats-1.conf", "nats-2.conf", "nats-3.conf")) as nodes:
        until(lambda: passes(nodes[0], nodes[1]) and passes(nodes[1], nodes[2]))
        clients = {f"c-{n}": {"broker": urls(*nodes[n % 3 :], *nodes[: n % 3])} for n in range(6)}
        during = kill_in_round_2(nodes[0], "c-1")
        federate(tmp_path / "run", urls(*nodes), clients, size=50_000, rounds=3, during=during)
        assert nodes[0].process.poll() is not None
