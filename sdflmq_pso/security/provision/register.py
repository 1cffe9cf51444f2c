"""The record of a provisioned federation, from which the broker's files are written."""

import re
from ipaddress import ip_address
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.sensor_topics import DEFAULT_ANSWERS, check_filter, check_prefix, overlap
from sdflmq_pso.protocol.topics import DEFAULT_FEDERATION, PREFIX, check_name
from sdflmq_pso.security.roles import STAFF
from sdflmq_pso.security.seal.key_messages import Key
from sdflmq_pso.transport.address import Node
from sdflmq_pso.transport.bridge import check_bridged

AUTHORITY = "authority"
# The register of a command that has not finished. It tells the next command which lines are not the user's.
PENDING = "pending-{}.json"
Record = TypeVar("Record", bound=BaseModel)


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


def remote_path(text: str) -> PurePath:
    """A path on the broker's machine, whose system need not be this one's."""
    windows = PureWindowsPath(text)
    return windows if windows.is_absolute() and not text.startswith("/") else PurePosixPath(text)


Line = Annotated[str, AfterValidator(_line)]


def _grantable(topic: str) -> str:
    if overlap(check_filter(topic), f"{PREFIX}/#"):
        raise InputError(
            f"topic {topic!r:.80} would also let a gateway read other clients' messages under {PREFIX}/: "
            "name the first level of the sensors' topics"
        )
    return topic


class SensorRights(BaseModel):
    """For a gateway whose sensors publish on the federation's broker: its options of the same names."""

    topics: Annotated[list[Annotated[str, AfterValidator(_grantable)]], Field(min_length=1)]
    answers: Annotated[str, AfterValidator(check_prefix)] = DEFAULT_ANSWERS
    home_assistant: bool = False


class Identity(BaseModel):
    """A login has either the hash of a password, or the serial number of a certificate."""

    username: Line
    password_hash: Line | None = None
    serial: int | None = None
    # The site at whose broker a client is let in. Without one, that is the hub.
    site: str | None = None
    # The public key for sealing. A bridge has none.
    seal_key: Key | None = None
    sensors: SensorRights | None = None


class Broker(BaseModel):
    model_config = ConfigDict(extra="forbid", validate_assignment=True)

    hosts: Annotated[list[Annotated[str, AfterValidator(_host)]], Field(min_length=1)] = [
        "localhost",
        "127.0.0.1",
    ]
    port: Annotated[int, Field(ge=1, le=65535)] = 8883
    # Where the broker's folder will be, if it is to be moved.
    broker_path: Line | None = None
    # The folder of Mosquitto's plugins, from version 2.1, on the broker's machine.
    plugins: Line | None = None

    @property
    def node(self) -> Node:
        return Node(self.hosts[0], self.port, tls=True)


class SiteBroker(Broker):
    """A site's broker, and its identity at the hub."""

    identity: Identity | None = None
    # The files of that identity. They are stored because the bridge's configuration holds its password.
    secrets: dict[str, str] = {}


class Register(Broker):
    """The fields that it inherits from `Broker` are the hub's."""

    format: Literal[1, 2] = 2
    federation: Annotated[str, AfterValidator(lambda name: check_name(name, "federation"))] = (
        DEFAULT_FEDERATION
    )
    auth: Literal["password", "certificate"] = "password"
    identities: dict[
        Annotated[str, AfterValidator(lambda name: name if name in STAFF else check_name(name))], Identity
    ] = {}
    sites: dict[Annotated[str, AfterValidator(check_bridged)], SiteBroker] = {}
    revoked_serials: list[int] = []
    # Seal keys, and whose they were.
    revoked_keys: dict[Key, str] = {}

    @property
    def clients(self) -> list[str]:
        return sorted(self.identities.keys() - set(STAFF))

    def at(self, site: str | None) -> dict[str, Identity]:
        return {name: identity for name, identity in self.identities.items() if identity.site == site}

    def dump(self) -> str:
        return self.model_dump_json(indent=1, exclude_none=True)


def read_json(kind: type[Record], path: Path) -> Record:
    try:
        return kind.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {error.errors()[0]['msg']}") from error


def escaped(name: str) -> str:
    """A name fit for a folder on any system, and for Mosquitto's password file, which splits at colons."""
    return re.sub(r'^\.|\.$|[%:\\<>"|?*]', lambda found: f"%{ord(found[0]):02X}", name)
