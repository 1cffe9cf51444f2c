"""The quotas of hosted brokers, alone and with whole federations behind a relay that enforces them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdflmq_pso.brokers.sites import site_broker
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.transport import quota
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.quota import Retainer, Throttle
from tests.brokers.relay import PUBLISH, SUBSCRIBE, UNSUBSCRIBE, Hosted, Relay, kind, packets
from tests.brokers.servers import Party, await_passage, federate, until

gaps = st.floats(0, 0.3)


@pytest.fixture(autouse=True)
def strict(monkeypatch):
    monkeypatch.setattr(quota, "RETAIN_SECONDS", quota.WINDOW_SECONDS)


def most_in_a_second(uses):
    return max(sum(amount for at, amount in uses if start <= at <= start + 1) for start, _ in uses)


def retained(url, topic):
    with Party(url, [topic]) as late:
        return late.hear()[1]


@given(st.floats(1, 40), st.lists(st.tuples(gaps, st.integers(1, 1000)), min_size=30, max_size=60))
def test_no_second_holds_more_than_a_third_of_the_messages_or_all_the_bytes(rate, messages):
    throttle, now, sent = Throttle(rate, 3000), 0.0, []
    for gap, size in messages:
        now = asked = now + gap
        while not throttle.take(size, now):
            now += 0.05
        assert now - asked < 1.2
        sent.append((now, size))
    assert most_in_a_second([(at, 1) for at, _ in sent]) <= max(1, rate / 3)
    assert most_in_a_second(sent) <= 3000


@pytest.mark.parametrize(("received", "sent"), [(0, 33), (40, 20), (500, 10)])
def test_received_messages_use_up_the_quota_but_never_all_of_it(received, sent):
    throttle = Throttle(100, None)
    throttle.received.add(received, 0)
    assert sum(throttle.take(1, 0.5) for _ in range(200)) == sent
    assert sum(throttle.take(1, 2) for _ in range(200)) == 33


@given(st.lists(st.floats(0, 1.5), min_size=1, max_size=30))
def test_a_topic_is_retained_once_a_second_and_ends_with_its_latest_payload(pauses):
    retainer, now, kept = Retainer(), 0.0, []
    for number, pause in enumerate(pauses):
        kept += [(now, number)] * retainer.take("t", number, now)
        now += pause if number + 1 < len(pauses) else 1.2
        kept += [(now, payload) for _, payload in retainer.repeats(now) if retainer.take("t", payload, now)]
    assert most_in_a_second([(at, 1) for at, _ in kept]) == 1
    assert [number for _, number in kept] == sorted({number for _, number in kept})
    assert kept[-1][1] == len(pauses) - 1


def test_a_throttle_keeps_the_order_and_loses_nothing_at_the_close(mosquitto, federation):
    with Hosted(mosquitto, publishes=90) as hosted, Party(mosquitto, [federation]) as listener:
        with Party(hosted.url, [], publish_rate=90) as speaker:
            for number in range(70):
                speaker.publish(federation, b"%d" % number, qos=int(number % 13 > 0))
        heard = [int(listener.hear()[1]) for _ in range(70)]
    # MQTT keeps the order within each QoS, and lets QoS 0 pass what awaits an acknowledgement.
    assert sorted(heard, key=lambda n: n % 13 > 0) == sorted(range(70), key=lambda n: n % 13 > 0)
    assert not hosted.broken


@pytest.mark.parametrize("rate", [None, 15])
def test_a_change_of_subscriptions_goes_out_before_what_is_published_after_it(mosquitto, federation, rate):
    kinds, model = [], f"{federation}/model"

    def noting(stream):
        for packet in packets(stream):
            kinds.append(kind(packet))
            yield packet

    with Relay(mosquitto, noting) as relay, Party(relay.url, [], publish_rate=rate) as party:
        for _ in range(6):
            party.connection.subscribe(model)
            party.publish(model, b"wanted", qos=0)
            party.connection.unsubscribe(model)
            party.publish(model, b"unwanted", qos=0)
        until(lambda: kinds.count(PUBLISH) == 12)
        assert [party.hear()[1] for _ in range(6)] == [b"wanted"] * 6
    asked = [SUBSCRIBE, PUBLISH, UNSUBSCRIBE, PUBLISH]
    assert [own for own in kinds if own in asked] == asked * 6


def test_subscribers_hear_every_retained_message_and_the_broker_keeps_the_last(mosquitto, federation):
    with Hosted(mosquitto) as hosted, Party(mosquitto, [federation]) as listener:
        with Party(hosted.url, [], client_id="speaker") as speaker:
            for state in (b"waiting", b"running", b"finished"):
                speaker.publish(federation, state, retain=True)
        assert [payload for _, payload in listener.hear_up_to(b"finished")] == [b"waiting", b"running"]
    assert retained(mosquitto, federation) == b"finished"
    assert not hosted.broken


@pytest.mark.parametrize("behind_proxy", [False, True])
def test_without_a_sign_of_quotas_the_last_retained_message_is_tried_at_once(
    mosquitto, federation, monkeypatch, behind_proxy
):
    # A close that waited for a turn this far off would give up first.
    monkeypatch.setattr(quota, "RETAIN_SECONDS", quota.WINDOW_SECONDS if behind_proxy else 600)
    with Hosted(mosquitto) as hosted, Party(hosted.url if behind_proxy else mosquitto, []) as speaker:
        for state in (b"running", b"finished"):
            speaker.publish(federation, state, retain=True)
    assert retained(mosquitto, federation) == b"finished"


def test_a_retained_message_over_the_quota_is_reported_and_sent_again(mosquitto, federation, caplog):
    with Hosted(mosquitto) as hosted, Party(hosted.url, []) as speaker:
        hosted.SECOND = 60
        assert hosted.allows(federation.encode(), 1)
        speaker.publish(federation, b"finished", retain=True)
        until(lambda: f"refused a message on {federation} (Quota exceeded)" in caplog.text)
        hosted.SECOND = 0
    assert retained(mosquitto, federation) == b"finished"


def test_no_more_are_unacknowledged_than_the_brokers_receive_maximum(mosquitto, federation):
    with Hosted(mosquitto) as hosted, Party(hosted.url, [federation]) as party:
        for _ in range(30):
            party.publish(federation, b"x")
        assert [party.hear()[1] for _ in range(30)] == [b"x"] * 30
    assert not hosted.broken


def test_a_redial_waits_its_turn_and_takes_over_its_own_session(mosquitto, federation, monkeypatch):
    monkeypatch.setenv("SDFLMQ_USERNAME", "ann")
    with Hosted(mosquitto) as hosted, Party(hosted.url, [federation]) as party:
        for _ in range(2):
            hosted.reset()
            assert [party.states.get(timeout=30) for _ in range(2)] == [False, True]
        await_passage(party, party, federation)
    assert hosted.connects == hosted.connects[:1] * 3
    assert not hosted.broken


def test_a_session_that_another_process_left_behind_is_waited_out(mosquitto, federation, monkeypatch):
    monkeypatch.setenv("SDFLMQ_USERNAME", "ann")
    with Hosted(mosquitto) as hosted, Party(hosted.url, [federation]) as party:
        hosted.sessions["ann"] = "earlier", None
        hosted.reset()
        until(lambda: hosted.broken)
        hosted.sessions.clear()
        assert [party.states.get(timeout=30) for _ in range(2)] == [False, True]
        assert party.errors.empty()


def limits(name):
    return {"client_id": name, "publish_rate": 100, "byte_rate": 2**19}


def test_a_federation_keeps_every_rule(tmp_path, mosquitto, federation):
    clients = {name: limits(f"{federation}-{name}") for name in "abcd"}
    settings = {"size": 150_000, "codec": "binary", "federation": federation, **limits(federation)}
    with Hosted(mosquitto) as hosted:
        federate(tmp_path, hosted.url, clients, **settings)
    assert (hosted.broken, hosted.dropped) == ([], 0)
    # The coordinator first finds the largest message that passes, on a connection without its last will.
    assert sorted(hosted.connects) == [federation] * 2 + [own["client_id"] for own in clients.values()]
    assert wire.parse(retained(mosquitto, Topics(federation).coordinator)).state == "finished"


def test_twelve_clients_share_a_coordinator_with_a_small_quota(tmp_path, mosquitto, federation):
    clients = {f"c-{n}": {"client_id": f"{federation}-{n}", "publish_rate": 60} for n in range(12)}
    with Hosted(mosquitto, publishes=60) as hosted:
        federate(tmp_path, hosted.url, clients, rounds=1, width=3, federation=federation, publish_rate=60)
    assert set(hosted.broken) <= {"publishes a second"}


def test_a_site_keeps_every_rule_of_its_hub_on_one_connection(tmp_path, mosquitto, federation):
    with Party(mosquitto, []) as coordinator:
        for other in range(60):
            coordinator.publish(Topics(f"{federation}-{other}").coordinator, b"other", retain=True)
    with (
        Hosted(mosquitto) as hosted,
        site_broker("north", Address.parse(hosted.url, **limits("north"))) as site,
    ):
        # The third has several URLs, and so no site.
        urls = {"a": site.url, "b": site.url, "c": f"{site.url},{site.url.replace('127.0.0.1', 'localhost')}"}
        clients = {name: {"broker": url} for name, url in urls.items()}
        federate(tmp_path, mosquitto, clients, size=10_000, rounds=1, federation=federation)
    assert (hosted.broken, hosted.connects) == ([], ["north"])


def test_a_late_site_gets_the_retained_status_that_a_wildcard_does_not(mosquitto, federation):
    topics = Topics(federation, "north")
    with Party(mosquitto, []) as coordinator:
        coordinator.publish(topics.coordinator, b"waiting", retain=True)
    with (
        Hosted(mosquitto) as hosted,
        site_broker("north", Address.parse(hosted.url, **limits("north"))) as site,
        Party(site.url, [topics.coordinator]) as client,
    ):
        client.publish(topics.member("a"), b"here")
        assert client.hear() == (topics.coordinator, b"waiting")
        assert retained(site.url, topics.coordinator) == b"waiting"
