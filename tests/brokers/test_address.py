import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdflmq_pso.errors import InputError
from sdflmq_pso.transport.address import Address


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("mqtt://host", "mqtt://host:1883"),
        (" MQTTS://Host/ ", "mqtts://host:8883"),
        ("mqtt://a:1, mqtt://[::1]:2,", "mqtt://a:1,mqtt://[::1]:2"),
        ("mqtt://a,mqtt://a:1883", "mqtt://a:1883"),
        ("ws://a", "ws://a:80/mqtt"),
        ("WSS://a/,mqtts://b", "wss://a:443/,mqtts://b:8883"),
        ("ws://[::1]:9/Some/path", "ws://[::1]:9/Some/path"),
    ],
)
def test_urls_as_people_type_them(typed, meant):
    assert str(Address.parse(typed)) == meant
    assert Address.parse(meant) == Address.parse(typed)


@pytest.mark.parametrize(
    "url",
    ["", ",", "host:1883", "http://a", "mqtt://a:0", "mqtt://a:65536", "mqtt://a/b", "mqtt://a,b", None],
)
def test_what_is_no_broker_url(url):
    with pytest.raises(InputError, match="URL"):
        Address.parse(url)


def test_failover_cannot_lose_encryption():
    with pytest.raises(InputError, match="mix"):
        Address.parse("mqtts://a,mqtt://b")


@pytest.mark.parametrize("url", ["mqtt://u:hunter2@a", "mqtt://u:hunter2,x@a", "mqtt://a?password=hunter2"])
def test_a_secret_in_a_url_is_refused_and_not_repeated(url):
    with pytest.raises(InputError, match="SDFLMQ_PASSWORD_FILE") as caught:
        Address.parse(url)
    assert "hunter2" not in str(caught.value)


@given(st.lists(st.text("ab1.:[]%/ü\0 ", max_size=8), min_size=1, max_size=3))
def test_whatever_is_accepted_survives_being_written(hosts):
    try:
        address = Address.parse(",".join(f"mqtt://{host}" for host in hosts))
    except InputError:
        return
    assert Address.parse(str(address)) == address


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("byte_rate", rate) for rate in (0, 127_999, float("nan"), "500000", True)),
        *(("publish_rate", rate) for rate in (0, 0.5, float("nan"), float("inf"), "100", True)),
        *(("client_id", text) for text in ("", "a\0", "a" * 257, 7)),
        *(("site", name) for name in ("", "a/b", "a" * 33)),
    ],
)
def test_a_bad_option_is_named(key, value):
    with pytest.raises(InputError, match=key):
        Address.parse("mqtt://a", **{key: value})
