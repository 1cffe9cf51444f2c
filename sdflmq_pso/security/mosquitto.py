"""Mosquitto's configuration, ACL and password file for a provisioned federation."""

import getpass
import hashlib
import secrets
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.security.register import OPERATOR, Register
from sdflmq_pso.transport.address import is_loopback
from sdflmq_pso.transport.link import MAX_PACKET_BYTES

# Mosquitto's own default. The passwords are random 256 bits, so more would slow the broker and stop no guess.
_ITERATIONS = 101


def password_hash(password: str) -> str:
    salt = secrets.token_bytes(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _ITERATIONS)
    return f"$7${_ITERATIONS}${b64encode(salt).decode()}${b64encode(digest).decode()}"


def passwords(register: Register) -> str:
    return "".join(f"{one.username}:{one.password_hash}\n" for one in register.identities.values())


def acl(register: Register) -> str:
    """Each user has its own lines. A `pattern` would also hold for the operator, and for the revoked."""
    topics = Topics(register.federation)
    lines = ["# Written by sdflmq-pso provision, which overwrites it. What is not listed is denied."]
    for name, identity in register.identities.items():
        reads, writes = _rights(topics, name)
        lines += ["", f"user {identity.username}"]
        lines += [*(f"topic read {topic}" for topic in reads), *(f"topic write {topic}" for topic in writes)]
    return "\n".join(lines) + "\n"


def _rights(topics: Topics, name: str) -> tuple[list[str], list[str]]:
    """Every topic has one writer, whose name `Topics.origin` reads from it."""
    if name == COORDINATOR:
        own = [topics.coordinator, topics.model, topics.role("+"), topics.inbox("+", COORDINATOR)]
        return topics.of_coordinator(), own
    if name == OPERATOR:
        return [topics.coordinator, topics.member("+"), topics.role("+")], [topics.control("+")]
    own = [topics.member(name), topics.timing(name), topics.aggregator("+", "+", name)]
    return topics.of_client(name), [*own, topics.inbox("+", name)]


def configuration(register: Register, folder: Path) -> str:
    return "\n".join(_configuration(register, folder)) + "\n"


def _configuration(register: Register, folder: Path) -> Iterator[str]:
    yield "# Written by sdflmq-pso provision, which overwrites it. Settings of your own go in conf.d/*.conf."
    yield from run_as_owner()
    if all(map(is_loopback, register.hosts)):
        for host in sorted({"127.0.0.1" if host == "localhost" else host for host in register.hosts}):
            yield from _listener(register, folder, f"{register.port} {host}")
    else:
        yield from _listener(register, folder, str(register.port))
    yield "\nallow_anonymous false"
    if register.auth == "password":
        yield f"password_file {folder / 'passwords'}"
    yield f"acl_file {folder / 'acl'}"
    yield f"max_packet_size {MAX_PACKET_BYTES}"
    yield "\nset_tcp_nodelay true\nmax_queued_messages 10000\npersistence false"
    yield f"include_dir {folder / 'conf.d'}"


def run_as_owner() -> Iterator[str]:
    with suppress(KeyError, OSError):
        owner = getpass.getuser()
        yield "# The owner of the keys: started by root, Mosquitto becomes this user before it reads them."
        yield f"user {owner}"


def _listener(register: Register, folder: Path, where: str) -> Iterator[str]:
    yield f"\nlistener {where}"
    yield f"certfile {folder / 'server.crt'}\nkeyfile {folder / 'server.key'}"
    if register.auth == "certificate":
        yield f"cafile {folder / 'ca.crt'}\ncrlfile {folder / 'revoked.crl'}"
        yield "require_certificate true\nuse_identity_as_username true"
