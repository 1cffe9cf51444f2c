"""Where a broker is."""

import re
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple, Self, TypeVar
from urllib.parse import urlsplit

from sdflmq_pso.errors import Error, InputError
from sdflmq_pso.protocol.topics import check_site

_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
_MAX_ID = 256
_MAX_RATE = 1_000_000
# One chunk must fit into a second.
_MIN_BYTE_RATE = 128_000

Failure = TypeVar("Failure", bound=Error)


class Node(NamedTuple):
    host: str
    port: int
    tls: bool
    # Only a WebSocket has one.
    path: str = ""

    @property
    def scheme(self) -> str:
        return ("ws" if self.path else "mqtt") + "s" * self.tls

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}{self.path}"


@dataclass(frozen=True)
class Address:
    """One broker, or several that pass all messages on to each other."""

    nodes: tuple[Node, ...]
    credentials: Path | None = None
    site: str | None = None
    client_id: str | None = None
    # The broker's quotas: messages, and bytes, in any one second.
    publish_rate: float | None = None
    byte_rate: float | None = None
    # True for a gateway's other broker, which has options and variables of its own.
    of_sensors: bool = False

    @classmethod
    def parse(
        cls,
        urls: str,
        credentials: Path | str | None = None,
        *,
        site: str | None = None,
        client_id: str | None = None,
        publish_rate: float | None = None,
        byte_rate: float | None = None,
    ) -> Self:
        if not isinstance(urls, str):
            raise InputError(f"the broker must be a URL as text, got a {type(urls).__name__}")
        if "@" in urls or "?" in urls:
            raise InputError(
                "the broker URL holds a user, password or query, which would end up in logs: "
                "set SDFLMQ_USERNAME and SDFLMQ_PASSWORD_FILE instead"
            )
        nodes = tuple(dict.fromkeys(map(_node, urls.replace(",", " ").split() or [urls])))
        if len({node.tls for node in nodes}) > 1:
            raise InputError(
                "the broker URLs mix some with TLS and some without, so a failover could lose encryption"
            )
        return cls(
            nodes,
            Path(credentials).expanduser() if credentials else None,
            site if site is None else check_site(site),
            client_id if client_id is None else check_client_id(client_id),
            publish_rate if publish_rate is None else check_publish_rate(publish_rate),
            byte_rate if byte_rate is None else check_byte_rate(byte_rate),
        )

    @property
    def tls(self) -> bool:
        return self.nodes[0].tls

    def __str__(self) -> str:
        return ",".join(map(str, self.nodes))

    def named(self, text: str) -> str:
        """The text, with the options and variables in it named as they are for this broker."""
        if not self.of_sensors:
            return text
        text = re.sub(r"\bSDFLMQ_(?!SENSORS_)", "SDFLMQ_SENSORS_", text)
        return re.sub(r"--(?=credentials|client-id)", "--sensors-", text)

    def worded(self, error: Failure) -> Failure:
        error.args = (self.named(str(error)),)
        return error


def check_client_id(client_id: str) -> str:
    if not (isinstance(client_id, str) and client_id.isprintable() and 0 < len(client_id) <= _MAX_ID):
        raise InputError(f"client_id must be text of 1 to {_MAX_ID} characters, got {client_id!r:.80}")
    return client_id


def check_publish_rate(rate: float) -> float:
    if isinstance(rate, bool) or not isinstance(rate, int | float) or not 1 <= rate <= _MAX_RATE:
        raise InputError(f"publish_rate must be 1 to {_MAX_RATE:,} messages a second, got {rate!r:.80}")
    return rate


def check_byte_rate(rate: float) -> float:
    if not (isinstance(rate, int | float) and rate >= _MIN_BYTE_RATE):
        raise InputError(f"byte_rate must be at least {_MIN_BYTE_RATE:,} bytes a second, got {rate!r:.80}")
    return rate


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _node(url: str) -> Node:
    wrong = InputError(
        "the broker URL must be mqtt://host:port, mqtts://host:port, ws://host:port/path "
        f"or wss://host:port/path, got {url!r:.200}"
    )
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
        host.encode("idna")
    except ValueError:
        raise wrong from None
    websocket = parts.scheme in ("ws", "wss")
    if parts.scheme not in _PORTS or port == 0 or parts.fragment:
        raise wrong
    if not re.fullmatch("[!-~]*" if websocket else "/*", parts.path):
        raise wrong
    if not (host and host.isprintable()) or "[" in host or "]" in host:
        raise wrong
    path = (parts.path or "/mqtt") if websocket else ""
    return Node(host, port or _PORTS[parts.scheme], parts.scheme in ("mqtts", "wss"), path)
