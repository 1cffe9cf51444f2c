"""Who a party is to the broker, and whom it trusts. Errors name a secret's file, never its value."""

import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn, Self

from sdflmq_pso.errors import InputError
from sdflmq_pso.transport.address import Address, is_loopback
from sdflmq_pso.transport.dial import proxy_for

CA, CERTIFICATE, KEY, USERNAME, PASSWORD = "ca.crt", "client.crt", "client.key", "username", "password"
ALPN = "alpn"
# In the folder of a client that was provisioned for a site: the site's name.
SITE = "site"
# An identity's key for sealing, and its certificate.
SEAL_KEY, SEAL_CERTIFICATE = "seal.key", "seal.json"
# What a credentials folder may hold, and the variable that names each file where it does not.
_FILES = {
    CA: "SDFLMQ_CA_FILE",
    CERTIFICATE: "SDFLMQ_CERT_FILE",
    KEY: "SDFLMQ_KEY_FILE",
    USERNAME: "SDFLMQ_USERNAME_FILE",
    PASSWORD: "SDFLMQ_PASSWORD_FILE",
    ALPN: "SDFLMQ_ALPN_FILE",
}
# Set to 1, it lets a password leave this machine without TLS.
INSECURE_PASSWORD = "SDFLMQ_INSECURE_PASSWORD"
# MQTT gives the length of a user name or password in two bytes.
_MAX_BYTES = 65_535


@dataclass(frozen=True)
class Credentials:
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None
    files: Mapping[str, Path] = field(default_factory=dict)

    @classmethod
    def load(cls, address: Address) -> Self:
        own = _in_folder(address.credentials) if address.credentials else {}
        paths = {name: os.getenv(address.named(variable)) for name, variable in _FILES.items()}
        named = {name: Path(path).expanduser() for name, path in paths.items() if path}
        files = named | own
        username, password = (_text(address, name, own, named) for name in (USERNAME, PASSWORD))
        if password and not username:
            raise InputError("there is a password but no user name: set SDFLMQ_USERNAME")
        if address.tls:
            context = _context(files)
            if protocols := _protocols(address, _text(address, ALPN, own, named), CERTIFICATE in files):
                context.set_alpn_protocols(protocols)
            return cls(username, password, context, files)
        remote = not all(is_loopback(node.host) for node in address.nodes)
        # Variables that were set for some other broker must not get in the way of one on this machine.
        if (files if remote else own).keys() & {CA, CERTIFICATE}:
            raise InputError(f"the credentials are for TLS, but {address} has none: use mqtts:// or wss://")
        exposed = remote or any(map(proxy_for, address.nodes))
        allowed = os.getenv(address.named(INSECURE_PASSWORD), "").lower() in ("1", "true", "yes")
        if password and exposed and not allowed:
            raise InputError(
                f"the password would travel to {address} unencrypted: use mqtts:// or wss://, "
                f"or set {INSECURE_PASSWORD}=1 if you trust the network"
            )
        return cls(username, password)


def has_credentials(address: Address) -> bool:
    """Whether the user has given any for this broker."""
    variables = [
        name.removesuffix(end) for name in map(address.named, _FILES.values()) for end in ("", "_FILE")
    ]
    return bool(address.credentials) or any(map(os.getenv, variables))


def _in_folder(folder: Path) -> dict[str, Path]:
    try:
        files = {path.name: path for path in folder.iterdir() if path.name in _FILES}
    except OSError as error:
        raise InputError(f"cannot read the credentials folder {folder}: {error.strerror}") from error
    if not (files or any((folder / name).exists() for name in (SEAL_KEY, SEAL_CERTIFICATE))):
        raise InputError(
            f"{folder} holds none of {', '.join(_FILES)}: name the folder of one identity, "
            "such as coordinator or clients/NAME"
        )
    return files


def _text(address: Address, name: str, own: dict[str, Path], named: dict[str, Path]) -> str | None:
    variable = address.named(_FILES[name]).removesuffix("_FILE")
    value = os.getenv(variable)
    if value and name in named:
        raise InputError(f"both {variable} and {variable}_FILE are set: keep one")
    path = own.get(name) or named.get(name)
    try:
        if path:
            with path.open(encoding="utf-8-sig") as file:
                value = file.readline(_MAX_BYTES + 1).rstrip("\n")
        size = len((value or "").encode())
    except OSError as error:
        raise InputError(f"cannot read the {name} file {path}: {error.strerror}") from error
    except UnicodeError:
        raise InputError(f"the {name} in {path or variable} is not UTF-8") from None
    if (path or value) and not 0 < size <= _MAX_BYTES:
        raise InputError(
            f"the {name} in {path or variable} must be a first line of 1 to {_MAX_BYTES:,} bytes"
        )
    return value or None


def _protocols(address: Address, given: str | None, certificate: bool) -> list[str]:
    """What to offer by ALPN. On the port of HTTPS, that is how a server tells MQTT apart."""
    if given:
        names = given.replace(",", " ").split()
        if not all(name.isascii() and len(name) < 256 for name in names):
            raise InputError(f"an ALPN name has at most 255 characters of ASCII, got {given!r:.80}")
        return names
    if any(node.path or node.port != 443 for node in address.nodes):
        return []
    # The first is the name under which AWS IoT Core takes client certificates.
    return ["x-amzn-mqtt-ca", "mqtt"] if certificate else ["mqtt"]


def _context(files: dict[str, Path]) -> ssl.SSLContext:
    """With a private CA, that alone is trusted. The host name is always checked."""
    try:
        context = ssl.create_default_context(cafile=files.get(CA))
    except OSError as error:
        raise InputError(f"cannot use {files.get(CA)} as a CA certificate: {_why(error)}") from error
    certificate, key = files.get(CERTIFICATE), files.get(KEY)
    if key and not certificate:
        raise InputError(f"the key {key} has no certificate: set SDFLMQ_CERT_FILE")

    def refuse_passphrase() -> NoReturn:
        # OpenSSL would ask for it on the terminal, where no service can answer.
        raise InputError(f"the key {key or certificate} has a passphrase: remove it with `openssl pkey`")

    try:
        if certificate:
            context.load_cert_chain(certificate, key, refuse_passphrase)
    except OSError as error:
        raise InputError(f"cannot use {certificate} with the key {key or 'in it'}: {_why(error)}") from error
    return context


def _why(error: OSError) -> str:
    if not isinstance(error, ssl.SSLError):
        return str(error.strerror)
    return "they do not belong together" if error.reason == "KEY_VALUES_MISMATCH" else "PEM text is expected"
