"""Mosquitto's configuration, ACL and password file for the hub or a site of a provisioned federation."""

import getpass
import hashlib
import secrets
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath, PureWindowsPath

from sdflmq_pso.security.provision import rights
from sdflmq_pso.security.provision.register import Broker, Identity, Register, remote_path
from sdflmq_pso.transport.address import is_loopback
from sdflmq_pso.transport.bridge import bridge
from sdflmq_pso.transport.credentials import CA, CERTIFICATE, KEY, PASSWORD, USERNAME
from sdflmq_pso.transport.link import MAX_PACKET_BYTES

# Mosquitto's own default. The passwords are random 256 bits, so more would slow the broker and stop no guess.
_ITERATIONS = 101


def password_hash(password: str) -> str:
    salt = secrets.token_bytes(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _ITERATIONS)
    return f"$7${_ITERATIONS}${b64encode(salt).decode()}${b64encode(digest).decode()}"


def passwords(register: Register, site: str | None = None) -> str:
    return "".join(f"{one.username}:{one.password_hash}\n" for _, one, _ in rights.of_users(register, site))


def acl(register: Register, site: str | None = None) -> str:
    """Each user has its own lines. A `pattern` would also hold for the operator, and for the revoked."""
    lines = ["# Written by sdflmq-pso provision, which keeps the lines that you add. All else is denied.", ""]
    for _, identity, allowed in rights.of_users(register, site):
        lines += user_lines(identity, allowed)
    return "\n".join(lines)


def user_lines(identity: Identity, allowed: rights.Rights) -> Iterator[str]:
    yield f"user {identity.username}"
    yield from (f"topic read {topic}" for topic in allowed.reads)
    yield from (f"topic write {topic}" for topic in allowed.writes)


def configuration(register: Register, folder: PurePath, site: str | None = None) -> str:
    lines = [*_configuration(register, register.sites[site] if site else register, folder)]
    lines += _bridge(register, site, folder) if site else []
    return "\n".join([*lines, f"\ninclude_dir {folder / 'conf.d'}\n"])


def _configuration(register: Register, broker: Broker, folder: PurePath) -> Iterator[str]:
    yield "# Written by sdflmq-pso provision, which keeps the lines that you add, and conf.d/*.conf."
    with suppress(KeyError, OSError):
        owner = getpass.getuser()
        yield "# The owner of the keys: started by root, Mosquitto becomes this user before it reads them."
        yield f"user {owner}"
    if all(map(is_loopback, broker.hosts)):
        for host in sorted({"127.0.0.1" if host == "localhost" else host for host in broker.hosts}):
            yield from _listener(register, folder, f"{broker.port} {host}")
    else:
        yield from _listener(register, folder, str(broker.port))
    yield "\nallow_anonymous false"
    if register.auth == "password":
        yield _file_option(broker, "password_file", folder / "passwords")
    yield _file_option(broker, "acl_file", folder / "acl")
    yield f"max_packet_size {MAX_PACKET_BYTES}"
    yield "\nset_tcp_nodelay true\nmax_queued_messages 10000\npersistence false"


def _listener(register: Register, folder: PurePath, where: str) -> Iterator[str]:
    yield f"\nlistener {where}"
    yield f"certfile {folder / 'server.crt'}\nkeyfile {folder / 'server.key'}"
    if register.auth == "certificate":
        yield f"cafile {folder / CA}\ncrlfile {folder / 'revoked.crl'}"
        yield "require_certificate true\nuse_identity_as_username true"


def _file_option(broker: Broker, option: str, path: PurePath) -> str:
    """Mosquitto 2.1 deprecates these options for plugins that read the same files. 2.0 lacks those."""
    if not broker.plugins:
        return f"{option} {path}"
    plugins = remote_path(broker.plugins)
    library = f"mosquitto_{option}.{'dll' if isinstance(plugins, PureWindowsPath) else 'so'}"
    return f"global_plugin {plugins / library}\nplugin_opt_{option} {path}"


def _bridge(register: Register, site: str, folder: PurePath) -> Iterator[str]:
    login: dict[str, object] = {"bridge_cafile": folder / CA}
    if register.auth == "password":
        files = register.sites[site].secrets
        login |= {"remote_username": files[USERNAME].strip(), "remote_password": files[PASSWORD].strip()}
    else:
        login |= {"bridge_certfile": folder / CERTIFICATE, "bridge_keyfile": folder / KEY}
    return bridge(site, [register.node], login)
