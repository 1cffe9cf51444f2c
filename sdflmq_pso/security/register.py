"""The record of a provisioned federation, from which the broker's files are written."""

import re
from ipaddress import ip_address
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.topics import COORDINATOR, DEFAULT_FEDERATION, check_name

OPERATOR = "operator"
STAFF = (COORDINATOR, OPERATOR)

Auth = Literal["password", "certificate"]


def _host(text: str) -> str:
    try:
        return str(ip_address(text.strip("[]")))
    except ValueError:
        pass
    try:
        host = text.lower().removesuffix(".").encode("idna").decode()
    except UnicodeError:
        host = ""
    if not re.fullmatch(r"[a-z0-9_.-]{1,253}", host):
        raise InputError(f"a host is a name or an IP address, without scheme or port, got {text!r:.80}")
    return host


def _line(text: str) -> str:
    if not text.isprintable() or text != text.strip():
        raise InputError(f"Mosquitto's configuration cannot hold {text!r:.200}")
    return text


class Identity(BaseModel):
    """It has the hash of a password, or the serial number of a certificate."""

    username: Annotated[str, AfterValidator(_line)]
    password_hash: Annotated[str, AfterValidator(_line)] | None = None
    serial: int | None = None


class Register(BaseModel):
    model_config = ConfigDict(extra="forbid", validate_assignment=True)

    format: Literal[1] = 1
    federation: Annotated[str, AfterValidator(lambda name: check_name(name, "federation"))] = (
        DEFAULT_FEDERATION
    )
    auth: Auth = "password"
    hosts: Annotated[list[Annotated[str, AfterValidator(_host)]], Field(min_length=1)] = [
        "localhost",
        "127.0.0.1",
    ]
    port: Annotated[int, Field(ge=1, le=65535)] = 8883
    # Where the broker's folder will be, if it is to be moved.
    broker_path: Annotated[str, AfterValidator(_line)] | None = None
    identities: dict[
        Annotated[str, AfterValidator(lambda name: name if name in STAFF else check_name(name))], Identity
    ] = {}
    revoked_serials: list[int] = []

    @property
    def clients(self) -> list[str]:
        return sorted(self.identities.keys() - set(STAFF))


def escaped(name: str) -> str:
    """A name fit for a folder on any system, and for Mosquitto's password file, which splits at colons."""
    return re.sub(r'^\.|\.$|[%:\\<>"|?*]', lambda found: f"%{ord(found[0]):02X}", name)
