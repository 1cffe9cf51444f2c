"""A byte stream to a broker: TCP, through an HTTP proxy where one is set, then TLS, then a WebSocket."""

import os
import socket
import ssl
from base64 import b64encode
from contextlib import ExitStack
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from sdflmq_pso.errors import InputError
from sdflmq_pso.transport import failures
from sdflmq_pso.transport.address import Node, is_loopback
from sdflmq_pso.transport.failures import DoubtfulError, UnreachableError

if TYPE_CHECKING:
    from sdflmq_pso.transport.websocket import WebSocket


def dial(node: Node, tls: ssl.SSLContext | None, patience: float) -> "socket.socket | WebSocket":
    try:
        with ExitStack() as on_failure:
            sock = on_failure.enter_context(_reach(node, patience))
            # Nagle's algorithm would add 40 ms to every exchange.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if tls:
                sock = on_failure.enter_context(tls.wrap_socket(sock, server_hostname=node.host))
            stream = _upgrade(sock, node) if node.path else sock
            on_failure.pop_all()
            return stream
    except ssl.SSLCertVerificationError as error:
        raise DoubtfulError(
            f"cannot trust the broker at {node}: {error.verify_message.rstrip('.')}; check the host name, "
            "the clock, and the CA in --credentials or SDFLMQ_CA_FILE"
        ) from error
    except (ssl.SSLEOFError, ssl.SSLZeroReturnError, ConnectionResetError) as error:
        raise UnreachableError(failures.hung_up(node)) from error
    except ssl.SSLError as error:
        raise failures.from_tls(node, error.reason or "") from error
    except OSError as error:
        raise failures.from_system(error) from error


def proxy_for(node: Node) -> str | None:
    """Most proxies tunnel only to the ports of the web, so MQTT on another port has a variable of its own."""
    from urllib.request import getproxies, proxy_bypass

    if node.path:
        keys = ["https" if node.tls else "http", "all"]
    elif is_loopback(node.host):
        keys = []
    else:
        keys = ["mqtt", "https", "all"] if node.tls and node.port == 443 else ["mqtt"]
    proxies = getproxies() if keys else {}
    proxy = next(filter(None, map(proxies.get, keys)), None)
    return None if not proxy or proxy_bypass(f"{node.host}:{node.port}") else proxy


def _reach(node: Node, patience: float) -> socket.socket:
    if proxy := proxy_for(node):
        return _tunnel(proxy, node, patience)
    try:
        return socket.create_connection((node.host, node.port), patience)
    except OSError as error:
        web_proxy = os.getenv("https_proxy") or os.getenv("HTTPS_PROXY")
        failure = failures.from_system(error)
        if web_proxy and isinstance(failure, UnreachableError) and not (node.path or is_loopback(node.host)):
            raise UnreachableError(f"{failure}; to reach it through a proxy, set MQTT_PROXY") from error
        raise


def _tunnel(url: str, node: Node, patience: float) -> socket.socket:
    """The proxy's URL may hold a password, so no error repeats it."""
    from http.client import HTTPConnection, HTTPException

    try:
        proxy = urlsplit(url if "://" in url else f"http://{url}")
        if proxy.scheme != "http" or not proxy.hostname:
            raise ValueError
        http = HTTPConnection(proxy.hostname.encode("idna").decode(), proxy.port or 80, patience)
    except (ValueError, HTTPException):
        raise InputError(
            f"the proxy that the environment names for {node} must be http://[user:password@]host:port; "
            "to go without it, add the broker's host to NO_PROXY"
        ) from None
    headers = {}
    if proxy.username:
        login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        headers["Proxy-Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
    host = f"[{node.host}]" if ":" in node.host else node.host.encode("idna").decode()
    http.set_tunnel(f"{host}:{node.port}", headers={"Host": f"{host}:{node.port}", **headers})
    try:
        http.connect()
    except (OSError, HTTPException) as error:
        http.close()
        why = f"the proxy at {http.host}:{http.port} does not lead to {node}: {error}"
        refused = str(error).startswith("Tunnel connection failed: 4")
        raise (DoubtfulError if refused else UnreachableError)(why) from error
    sock: socket.socket = http.sock
    return sock


def _upgrade(sock: socket.socket, node: Node) -> "WebSocket":
    from sdflmq_pso.transport.websocket import WebSocket

    return WebSocket(sock, node)
