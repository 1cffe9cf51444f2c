"""WebSockets, HTTP proxies and ALPN."""

import os
import socket
import ssl
from base64 import b64encode
from contextlib import closing, suppress
from threading import Thread

import pytest
from websockets.frames import Frame, Opcode
from websockets.sync.server import serve

from sdflmq_pso.brokers.local import free_port
from sdflmq_pso.brokers.sites import site_broker
from sdflmq_pso.errors import Error, InputError
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.security.provision.authority import Authority, key_pem
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.credentials import Credentials
from sdflmq_pso.transport.dial import dial, proxy_for
from tests.brokers.relay import Proxy, Relay, slowly
from tests.brokers.servers import Party, await_passage, background, federate, plain, running


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("keys"), Authority.create()
    pair = authority.for_broker(["127.0.0.1"])
    (folder / "ca.crt").write_text(authority.certificate_pem)
    (folder / "server.pem").write_text(pair.certificate_pem + key_pem(pair.key))
    return folder


@pytest.fixture(scope="module")
def urls(keys):
    """One Mosquitto, by each scheme."""
    ports = {scheme: free_port() for scheme in ("mqtts", "ws", "wss")}
    lines = ["user root"]
    for scheme, port in ports.items():
        lines += [f"listener {port} 127.0.0.1"]
        lines += ["protocol websockets", "socket_domain ipv4"] * scheme.startswith("ws")
        lines += [f"certfile {keys}/server.pem", f"keyfile {keys}/server.pem"] * (scheme != "ws")
    with running(plain(keys, "\n".join(lines) + "\n")) as server:
        yield {"mqtt": server.url} | {
            scheme: f"{scheme}://127.0.0.1:{port}" for scheme, port in ports.items()
        }


def test_a_run_over_all_four_schemes(tmp_path, urls, keys, federation):
    clients = {
        scheme: {"broker": url, "credentials": keys if scheme in ("mqtts", "wss") else None}
        for scheme, url in urls.items()
    }
    federate(tmp_path, urls["ws"], clients, size=200_000, codec="binary", federation=federation)


@pytest.mark.parametrize("scheme", ["mqtts", "wss"])
def test_a_sites_broker_reaches_a_hub_over_tls(urls, keys, federation, scheme):
    topic = Topics(federation, "far").member("a")
    with (
        site_broker("far", Address.parse(urls[scheme], keys)) as site,
        Party(site.url, []) as speaker,
        Party(urls["mqtt"], [topic]) as listener,
    ):
        await_passage(speaker, listener, topic)


def test_the_last_piece_of_a_long_frame_is_followed_by_a_nudge(urls, federation):
    """Mosquitto would sleep for 100 ms before the next frame."""
    (node,) = Address.parse(urls["ws"]).nodes
    stream, (near, far) = dial(node, None, 30), socket.socketpair()
    with closing(stream), near, far:
        stream._sock = near
        far.settimeout(30)
        frame = Frame(Opcode.BINARY, bytes(5000)).serialize(mask=False)
        far.sendall(frame[:4116])
        with pytest.raises(BlockingIOError):
            stream.recv(10_000)
        assert far.recv(100)[0] == 0x80 | Opcode.PONG
        far.sendall(frame[4116:])
        assert stream.recv(10_000) == bytes(5000)
        assert far.recv(100)[0] == 0x80 | Opcode.PONG


def test_frames_survive_a_full_socket(urls, federation):
    payloads = [os.urandom(size) for size in (1, 125, 126, 65_535, 200_000, 3_000_000, 5)]
    with (
        Relay(urls["ws"], slowly(20_000_000)) as relay,
        Party(f"ws://127.0.0.1:{relay.port}/a/path", [federation]) as party,
    ):
        for payload in payloads:
            party.publish(federation, payload)
        assert [party.hear()[1] for _ in payloads] == payloads


def test_a_gateway_that_pings_and_checks_the_path(urls, federation):
    def gateway(websocket):
        def down():
            with suppress(Exception):
                while data := broker.recv(3):
                    assert websocket.ping().wait(30)
                    websocket.send(data)

        with (
            socket.create_connection(Address.parse(urls["mqtt"]).nodes[0][:2]) as broker,
            suppress(Exception),
        ):
            Thread(target=down, daemon=True).start()
            for data in websocket:
                broker.sendall(data)

    def check(websocket, request):
        return None if request.path == "/mqtt" else websocket.respond(404, "")

    with serve(gateway, "127.0.0.1", 0, subprotocols=["mqtt"], process_request=check) as server:
        background(server.serve_forever)
        url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
        with Party(url, [federation]) as party:
            party.publish(federation, b"through")
            assert party.hear()[1] == b"through"
        with pytest.raises(InputError, match=r"404.*check the port and path"):
            Party(f"{url}/other", []).connection.open()


@pytest.mark.parametrize(("scheme", "variable"), [("ws", "http_proxy"), ("wss", "HTTPS_PROXY")])
def test_through_a_proxy_with_a_password(urls, keys, monkeypatch, federation, scheme, variable):
    with Proxy(urls[scheme]) as proxy:
        monkeypatch.setenv(variable, f"http://me:p%40ss@127.0.0.1:{proxy.port}")
        with Party(urls[scheme], [federation], keys if scheme == "wss" else None) as party:
            await_passage(party, party, federation)
    assert proxy.requests[-1][0].split()[:2] == ["CONNECT", urls[scheme].partition("//")[2]]
    assert f"Proxy-Authorization: Basic {b64encode(b'me:p@ss').decode()}" in proxy.requests[-1]


@pytest.mark.parametrize(
    ("scheme", "cause"), [("http", "the proxy at .* 407"), ("socks5", "must be http://")]
)
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(urls, monkeypatch, scheme, cause):
    with Proxy(urls["ws"], "407 Proxy Authentication Required") as proxy:
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://me:hunter2@127.0.0.1:{proxy.port}")
        with pytest.raises(Error, match=cause) as caught:
            Party(urls["ws"], []).connection.open()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "variables", "used"),
    [
        ("ws://a.example", "http https all", "http"),
        ("wss://a.example", "http https all", "https"),
        ("wss://a.example", "http all", "all"),
        ("wss://a.direct.example", "https", None),
        ("mqtts://a.example:443", "http https", "https"),
        ("mqtts://a.example", "http https all", None),
        ("mqtt://a.example", "http mqtt", "mqtt"),
        ("mqtt://127.0.0.1", "http all mqtt", None),
    ],
)
def test_which_variable_names_the_proxy(monkeypatch, url, variables, used):
    monkeypatch.setenv("NO_PROXY", "other.example, .direct.example")
    for name in variables.split():
        monkeypatch.setenv(f"{name.upper()}_PROXY", name)
    assert proxy_for(Address.parse(url).nodes[0]) == used


@pytest.mark.parametrize(
    ("port", "given", "chosen"), [(443, "", "mqtt"), (8883, "", None), (8883, "x, own", "own")]
)
def test_alpn(keys, monkeypatch, port, given, chosen):
    monkeypatch.setenv("SDFLMQ_ALPN", given)
    context = Credentials.load(Address.parse(f"mqtts://127.0.0.1:{port}", keys)).tls
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server.load_cert_chain(keys / "server.pem")
    server.set_alpn_protocols(["mqtt", "own"])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        accepted = background(lambda: server.wrap_socket(listener.accept()[0], server_side=True))
        (node,) = Address.parse(f"mqtts://127.0.0.1:{listener.getsockname()[1]}").nodes
        with dial(node, context, 30), accepted.result(30) as peer:
            assert peer.selected_alpn_protocol() == chosen


def test_a_sites_broker_offers_alpn_to_its_hub(keys, monkeypatch):
    monkeypatch.setenv("SDFLMQ_ALPN", "x, own")
    server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    server.load_cert_chain(keys / "server.pem")
    server.set_alpn_protocols(["own"])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        hub = Address.parse(f"mqtts://127.0.0.1:{listener.getsockname()[1]}", keys)
        with site_broker("far", hub), server.wrap_socket(listener.accept()[0], server_side=True) as peer:
            assert peer.selected_alpn_protocol() == "own"
            assert b"sdflmq-site-far" in peer.recv(1000)
