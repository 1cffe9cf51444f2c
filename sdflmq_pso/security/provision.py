"""Makes and keeps the folder of a closed federation: a CA, the identities and the broker's files."""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unicodedata import normalize

from filelock import FileLock
from pydantic import ValidationError

from sdflmq_pso.errors import InputError, explain
from sdflmq_pso.protocol.messages import MAX_MEMBERS
from sdflmq_pso.protocol.topics import check_name
from sdflmq_pso.security import mosquitto
from sdflmq_pso.security.authority import Authority
from sdflmq_pso.security.register import OPERATOR, STAFF, Identity, Register, escaped
from sdflmq_pso.transport.address import Node
from sdflmq_pso.transport.credentials import CA, CERTIFICATE, KEY, PASSWORD, USERNAME

AUTHORITY, BROKER, CLIENTS = "authority", "broker", "clients"
_REGISTER = "register.json"


@dataclass(frozen=True)
class Provisioned:
    folder: Path
    register: Register
    issued: list[str]
    revoked: list[str]

    @property
    def url(self) -> str:
        return str(Node(self.register.hosts[0], self.register.port, tls=True))

    @property
    def configuration(self) -> Path:
        return self.folder / BROKER / "mosquitto.conf"

    def credentials(self, name: str) -> Path:
        return self.folder / name if name in STAFF else self.folder / CLIENTS / escaped(name)


def provision(
    folder: Path, add: Sequence[str] = (), revoke: Sequence[str] = (), **settings: Any
) -> Provisioned:
    """Revoke, then add. `settings` are fields of `Register`; one that is None or left out stays as it is.

    Those who already have an identity keep it. The coordinator and the operator always have one.
    """
    try:
        # Checked before the lock too, so that bad input leaves no folder behind.
        _plan(folder, add, revoke, settings)
        (folder / AUTHORITY).mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(folder / AUTHORITY / "lock"):
            plan = _plan(folder, add, revoke, settings)
            _carry_out(plan)
    except OSError as error:
        raise InputError(f"cannot use {error.filename or folder}: {error.strerror}") from error
    return plan


def _plan(folder: Path, add: Sequence[str], revoke: Sequence[str], settings: dict[str, Any]) -> Provisioned:
    register = _read(folder)
    if register.identities and settings.get("auth") not in (None, register.auth):
        raise InputError(f"{folder} uses {register.auth}s, and that cannot change: provision a new folder")
    try:
        for key, value in settings.items():
            if value is not None:
                setattr(register, key, value)
        Register(broker_path=str(_broker_path(folder, register)))
    except ValidationError as error:
        raise InputError(explain(error)) from error
    revoked = list(dict.fromkeys(revoke))
    for name in revoked:
        if name not in register.identities:
            raise InputError(f"cannot revoke {name!r:.80}: {folder} has no such identity")
        if serial := register.identities.pop(name).serial:
            register.revoked_serials.append(serial)
    if OPERATOR in map(check_name, add):
        raise InputError(f"the name {OPERATOR!r} is taken by the identity that watches and stops runs")
    issued = [name for name in dict.fromkeys([*STAFF, *add]) if name not in register.identities]
    if len(register.identities) + len(issued) > MAX_MEMBERS + len(STAFF):
        raise InputError(f"a federation has at most {MAX_MEMBERS:,} clients")
    folders: dict[str, str] = {}
    for name in (*register.identities, *issued):
        if (other := folders.setdefault(normalize("NFD", name).casefold(), name)) != name:
            raise InputError(f"{name!r} and {other!r} would share a folder on systems that ignore case")
    return Provisioned(folder, register, issued, revoked)


def _read(folder: Path) -> Register:
    path = folder / AUTHORITY / _REGISTER
    if not path.exists():
        if folder.exists() and any(entry.name != AUTHORITY for entry in folder.iterdir()):
            raise InputError(f"{folder} is not empty and has no {AUTHORITY}/{_REGISTER}: name a new folder")
        if (folder / AUTHORITY / "ca.key").exists():
            raise InputError(f"{path} is missing: restore it, or name a new folder")
        return Register()
    try:
        return Register.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {error.errors()[0]['msg']}") from error


def _broker_path(folder: Path, register: Register) -> Path:
    return Path(register.broker_path or (folder / BROKER).resolve())


def _carry_out(plan: Provisioned) -> None:
    """The register is stored last, so the same command mends an interrupted one."""
    folder, register = plan.folder, plan.register
    authority = _authority(folder / AUTHORITY)
    _write(folder, {".gitignore": "*\n"})
    for name in plan.revoked:
        shutil.rmtree(plan.credentials(name), ignore_errors=True)
    for name in plan.issued:
        register.identities[name], files = _issue(name, register, authority)
        _write(plan.credentials(name), files | {CA: authority.certificate_pem})
    server = authority.for_broker(register.hosts)
    files = {
        CA: authority.certificate_pem,
        "server.crt": server.certificate_pem,
        "server.key": server.key_pem,
        "acl": mosquitto.acl(register),
        "mosquitto.conf": mosquitto.configuration(register, _broker_path(folder, register)),
    }
    if register.auth == "password":
        files["passwords"] = mosquitto.passwords(register)
    else:
        files["revoked.crl"] = authority.revocations(register.revoked_serials)
    _write(folder / BROKER, files)
    (folder / BROKER / "conf.d").mkdir(exist_ok=True)
    _write(folder / AUTHORITY, {_REGISTER: register.model_dump_json(indent=1, exclude_none=True)})


def _authority(folder: Path) -> Authority:
    if not (folder / _REGISTER).exists():
        authority = Authority.create()
        files = {CA: authority.certificate_pem, "ca.key": authority.key_pem}
        _write(folder, files | {_REGISTER: Register().model_dump_json()})
    try:
        return Authority.load((folder / CA).read_bytes(), (folder / "ca.key").read_bytes())
    except (ValueError, TypeError) as error:
        raise InputError(f"{CA} and ca.key in {folder} are damaged, or not as they were written") from error


def _issue(name: str, register: Register, authority: Authority) -> tuple[Identity, dict[str, str]]:
    if register.auth == "password":
        password = secrets.token_urlsafe(32)
        identity = Identity(username=escaped(name), password_hash=mosquitto.password_hash(password))
        return identity, {USERNAME: f"{identity.username}\n", PASSWORD: f"{password}\n"}
    # A revocation list stops only new connections. With a user name that is never used again, the ACL
    # stops an open one too, even if the client is added again. A common name holds 64 bytes.
    username = f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:47]}.{secrets.token_hex(8)}"
    pair = authority.for_user(username)
    files = {CERTIFICATE: pair.certificate_pem, KEY: pair.key_pem}
    return Identity(username=username, serial=pair.certificate.serial_number), files


def _write(folder: Path, files: dict[str, str]) -> None:
    """Each file appears whole, and only its owner can ever read it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, text in files.items():
        descriptor, draft = tempfile.mkstemp(dir=folder, prefix=".")
        with os.fdopen(descriptor, "wb") as file:
            file.write(text.encode())
        Path(draft).replace(folder / name)
