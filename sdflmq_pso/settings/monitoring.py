"""The option that opens a port for Prometheus and for people."""

import re
from typing import Annotated

from pydantic import AfterValidator

from sdflmq_pso.errors import InputError
from sdflmq_pso.settings.group import Group, option

_ADDRESS = re.compile(r"(?:\[(?P<v6>[\w:.%]+)\]|(?P<host>[\w.-]+)):(?P<port>[0-9]{1,5})", re.ASCII)


def host_and_port(address: str) -> tuple[str, int]:
    """The host is never implied, since it decides who can read the page."""
    found = _ADDRESS.fullmatch(address.strip().removeprefix("http://").removesuffix("/"))
    if not found or int(found["port"]) > 65535:
        raise InputError(
            "http must be HOST:PORT, such as 127.0.0.1:9464 for this machine alone or 0.0.0.0:9464 for "
            f"its whole network, got {address!r:.80}"
        )
    return found["v6"] or found["host"], int(found["port"])


def _checked(address: str) -> str:
    host_and_port(address)
    return address


class MonitoringSettings(Group):
    http: Annotated[str, AfterValidator(_checked)] | None = option(
        None, "Monitoring", "Serve a read-only page, /metrics and /healthz at HOST:PORT.", shown="no port"
    )
