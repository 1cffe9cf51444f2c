"""`broker --site`: what crosses its link, and how its clients learn where they are."""

import io
import subprocess
import sys

import pytest

from sdflmq_pso.api.functions import coordinate
from sdflmq_pso.brokers import sites
from sdflmq_pso.brokers.local import free_port, local_broker
from sdflmq_pso.brokers.sites import site_broker
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.messages import Presence
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.runtime import watch
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.site import site_of
from tests.brokers.servers import Party, await_passage, background, federate, plain, running

SITE = "Süd-1"


@pytest.fixture(scope="module", params=[None, "given"], ids=["bridged", "forwarded"])
def site(mosquitto, request):
    with site_broker(SITE, Address.parse(mosquitto, client_id=request.param)) as broker:
        yield broker.url


@pytest.fixture
def ends(mosquitto, site, federation):
    """A party at the hub and one at the site, which hear everything, once the bridge is up."""
    topics, everything = Topics(federation, SITE), [f"sdflmq/v1/{federation}/#"]
    with Party(mosquitto, [topics.member("x")]) as listener, Party(site, []) as speaker:
        await_passage(speaker, listener, topics.member("x"))
    with Party(mosquitto, everything) as far, Party(site, everything) as near:
        yield far, near


def crossing(speaker, listener, topics, marker):
    """Those of `topics` that arrive before a message on `marker`, which takes the same way after them."""
    for topic in topics:
        speaker.publish(topic, b"x")
    speaker.publish(marker, b"end")
    speaker.hear_up_to(b"end")
    return [topic for topic, _ in listener.hear_up_to(b"end")]


def presence(state="here", session="a" * 16):
    return wire.dump(Presence(state=state, session=session))


def test_a_client_learns_its_site_from_the_broker_and_the_hub_has_none(site, mosquitto, amqtt, ends):
    assert site_of(Address.parse(site)) == SITE
    assert site_of(Address.parse(site, site="given")) == "given"
    for elsewhere in (mosquitto, amqtt, f"{site},{mosquitto}"):
        assert site_of(Address.parse(elsewhere)) is None


def test_only_the_sites_own_traffic_crosses(ends, federation):
    far, near = ends
    ours, theirs, none = (Topics(federation, site) for site in (SITE, "north", None))
    down = [ours.coordinator, ours.model, ours.role("a"), ours.inbox("a", COORDINATOR)]
    up = [ours.member("a"), ours.timing("a"), ours.inbox(COORDINATOR, "a")]
    others = [
        ours.inbox("a", "b"),
        ours.aggregator(0, "a", "b"),
        theirs.model,
        theirs.member("c"),
        none.model,
    ]
    # A forwarder's two subscriptions to the status may each bring it.
    assert list(dict.fromkeys(crossing(far, near, others + up + down, ours.model))) == down
    assert crossing(near, far, others + down + up, ours.member("a")) == up


def test_a_client_without_a_site_is_forwarded_by_name_while_it_is_there(ends, federation):
    far, near = ends
    topics = Topics(federation)
    near.publish(topics.member("a"), presence())
    assert far.hear() == (topics.member("a"), presence())
    for name, state in [("b", "here"), ("c", "here"), ("c", "gone")]:
        near.publish(topics.member(name), presence(state))
    # The will of a process that has been replaced.
    near.publish(topics.member("a"), presence("gone", "b" * 16))
    near.publish(topics.timing("a"), b"ready")
    for party in ends:
        party.hear_up_to(b"ready")
    down = [topics.model, topics.role("a"), topics.inbox("b", "z"), topics.aggregator(1, "a", "z")]
    assert crossing(far, near, [topics.role("c"), topics.inbox("z", "y"), *down], topics.role("a")) == down
    up = [topics.inbox(COORDINATOR, "a"), topics.aggregator(0, "z", "b"), topics.control("operator")]
    assert crossing(near, far, [topics.inbox("a", "b"), topics.timing("c"), *up], topics.timing("a")) == up

    near.publish(topics.member("a"), last := presence("left"))
    near.publish(topics.member("b"), last)
    for party in (*ends, *ends):
        party.hear_up_to(last)
    assert not model_crosses(far, near, topics)


def model_crosses(far, near, topics):
    """Whether the plain model crosses before a client of another federation hears of its role."""
    other = Topics(f"{topics.federation}-2")
    near.connection.subscribe(other.role("d"))
    far.connection.subscribe(other.member("d"))
    await_passage(far, far, other.member("d"))
    near.publish(other.member("d"), presence())
    far.hear()
    far.publish(topics.model, b"x")
    far.publish(other.role("d"), b"end")
    return bool(near.hear_up_to(b"end"))


def test_clients_at_a_site_at_the_hub_and_at_both_make_one_model(tmp_path, site, mosquitto, federation):
    clients = {"a": {"broker": site}, "b": {"broker": site}, "c": {}, "d": {"broker": f"{site},{mosquitto}"}}
    federate(tmp_path / "run", mosquitto, clients, size=50_000, federation=federation)


def test_a_run_can_be_stopped_from_a_site(tmp_path, site, mosquitto, federation):
    with Party(site, [Topics(federation).coordinator]) as listener:
        run = background(coordinate, mosquitto, min_clients=1, out=tmp_path, federation=federation)
        listener.hear()
    assert watch.stop(Address.parse(site), federation).state == "stopped"
    assert run.result(30).status == "stopped"


@pytest.mark.parametrize("client_id", [None, "given"], ids=["bridged", "forwarded"])
def test_it_starts_before_its_hub_and_outlives_it(tmp_path, client_id):
    hub = plain(tmp_path)
    topic = Topics("default", "a").member("x")
    address = Address.parse(hub.url, client_id=client_id)
    with site_broker("a", address) as broker, Party(broker.url, ["sdflmq/site/a"]) as speaker:
        assert site_of(Address.parse(broker.url)) == "a"
        for _ in range(2):
            speaker.hear_up_to(b"0")
            with running(hub), Party(hub.url, [topic]) as listener:
                speaker.hear_up_to(b"1")
                await_passage(speaker, listener, topic)
    with running(hub):
        assert site_of(Address.parse(hub.url)) is None


def test_a_forwarded_site_is_announced_from_its_brokers_first_moment(mosquitto, monkeypatch):
    monkeypatch.setattr(sites, "Forwarder", lambda *_, **__: io.StringIO())
    with site_broker("early", Address.parse(mosquitto, publish_rate=100)) as broker:
        assert site_of(Address.parse(broker.url)) == "early"


def test_a_site_that_stops_leaves_no_announcement_at_the_hub(mosquitto):
    topic = Topics("default", "brief").member("x")
    with (
        site_broker("brief", Address.parse(mosquitto)) as broker,
        Party(broker.url, []) as speaker,
        Party(mosquitto, [topic]) as listener,
    ):
        await_passage(speaker, listener, topic)
    assert site_of(Address.parse(mosquitto)) is None


@pytest.mark.parametrize(
    ("name", "hub", "cause"),
    [
        ("north plant", "mqtt://127.0.0.1:1", "space"),
        ("a\nlistener 1", "mqtt://127.0.0.1:1", "control character"),
        ("a/#", "mqtt://127.0.0.1:1", "meaning in MQTT"),
    ],
)
def test_what_a_bridge_cannot_carry_is_refused(name, hub, cause):
    with pytest.raises(InputError, match=cause), site_broker(name, Address.parse(hub)):
        pass


def test_a_site_is_not_its_own_hub(mosquitto):
    port = free_port()
    with (
        pytest.raises(InputError, match="itself"),
        site_broker("a", Address.parse(f"mqtt://localhost:{port}"), port),
    ):
        pass


def test_without_mosquitto_it_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(sites, "find_mosquitto", lambda: None)
    with (
        pytest.raises(InputError, match="apt install"),
        site_broker("a", Address.parse("mqtt://127.0.0.1:1")),
    ):
        pass


def test_a_host_stays_one_word_of_the_configuration():
    with pytest.raises(InputError, match="host"), local_broker(host="127.0.0.1\nlistener 1"):
        pass


def test_the_command_tells_of_its_link_and_ends_in_order(mosquitto):
    words = f"-m sdflmq_pso broker --port 0 --site east --hub {mosquitto}".split()
    with subprocess.Popen(
        [sys.executable, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as command:
        try:
            assert site_of(Address.parse(command.stdout.readline().split()[-1])) == "east"
            assert any(line.endswith("is up\n") for line in command.stderr)
        finally:
            command.terminate()
        assert command.wait(30) == 0
