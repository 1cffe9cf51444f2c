"""Where a broker is."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from sdflmq_pso.errors import InputError

_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    tls: bool
    credentials: Path | None = None

    @classmethod
    def parse(cls, url: str, credentials: Path | str | None = None) -> Self:
        if "@" in url:
            raise InputError("the broker URL holds a user or password, which would end up in logs")
        wrong = InputError(f"the broker URL must be mqtt://host:port or mqtts://host:port, got {url!r:.200}")
        try:
            parts = urlsplit(url.strip())
            port = parts.port
            (parts.hostname or "").encode("idna")
        except ValueError:
            raise wrong from None
        if (
            parts.scheme not in _PORTS
            or not parts.hostname
            or port == 0
            or parts.path.strip("/")
            or parts.query
        ):
            raise wrong
        return cls(
            parts.hostname,
            port or _PORTS[parts.scheme],
            parts.scheme == "mqtts",
            Path(credentials) if credentials else None,
        )

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"
