"""Makes and keeps the folder of a closed federation: a CA, the identities and the broker's files."""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any
from unicodedata import normalize

from filelock import FileLock
from pydantic import ValidationError

from sdflmq_pso.errors import InputError, explain
from sdflmq_pso.protocol.fields import MAX_MEMBERS
from sdflmq_pso.protocol.topics import COORDINATOR, check_name
from sdflmq_pso.security.provision import mosquitto
from sdflmq_pso.security.provision.authority import Authority
from sdflmq_pso.security.provision.key_register import KeyRegister
from sdflmq_pso.security.provision.register import (
    Broker,
    Identity,
    Register,
    SiteBroker,
    escaped,
    remote_path,
)
from sdflmq_pso.security.roles import OPERATOR, STAFF
from sdflmq_pso.transport.address import is_loopback
from sdflmq_pso.transport.bridge import check_bridged
from sdflmq_pso.transport.credentials import CA, CERTIFICATE, KEY, PASSWORD, SEAL_CERTIFICATE, SITE, USERNAME

AUTHORITY, BROKER, CLIENTS, SITES = "authority", "broker", "clients", "sites"
_REGISTER, _KEY_REGISTER = "register.json", "seals.json"


@dataclass(frozen=True)
class Provisioned:
    """In `revoked`, a site is called sites/NAME. `resealed` has the changed files of earlier identities."""

    folder: Path
    register: Register
    issued: list[str]
    revoked: list[str]
    resealed: dict[str, list[str]] = field(default_factory=dict)

    @property
    def url(self) -> str:
        return str(self.register.node)

    @property
    def configuration(self) -> Path:
        return self.broker_folder() / "mosquitto.conf"

    def credentials(self, name: str) -> Path:
        return self.folder / name if name in STAFF else self.folder / CLIENTS / escaped(name)

    def broker_folder(self, site: str | None = None) -> Path:
        return self.folder / SITES / escaped(site) if site else self.folder / BROKER

    def broker_path(self, site: str | None = None) -> PurePath:
        """Where the broker will read its folder."""
        path = (self.register.sites[site] if site else self.register).broker_path
        return remote_path(path) if path else self.broker_folder(site).resolve()


def provision(
    folder: Path,
    add: Sequence[str] = (),
    revoke: Sequence[str] = (),
    *,
    site: str | None = None,
    site_settings: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Provisioned:
    """Revoke, then add. `settings` are fields of `Register`; one that is None or left out stays as it is.

    Those who already have an identity keep it. The coordinator and the operator always have one. With `site`,
    those in `add` are at that site from now on, and `site_settings` are fields of its `Broker`.
    """

    def plan() -> tuple[Provisioned, dict[str, str | None]]:
        register = _read(folder)
        if register.identities and settings.get("auth") not in (None, register.auth):
            raise InputError(
                f"{folder} uses {register.auth}s, and that cannot change: provision a new folder"
            )
        # A client whose secret is replaced stays where it was.
        places = {
            name: site or (old.site if (old := register.identities.get(name)) else None) for name in add
        }
        revoked = _revoke(folder, register, revoke, renewed=site)
        done = Provisioned(folder, register, _newcomers(register, add), revoked)
        _configure(done, settings, site, site_settings or {})
        return done, {name: place if place in register.sites else None for name, place in places.items()}

    try:
        # Checked before the lock too, so that bad input leaves no folder behind.
        plan()
        (folder / AUTHORITY).mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(folder / AUTHORITY / "lock"):
            done, places = plan()
            _carry_out(done, places)
    except OSError as error:
        raise InputError(f"cannot use {error.filename or folder}: {error.strerror}") from error
    return done


def _revoke(folder: Path, register: Register, names: Sequence[str], renewed: str | None) -> list[str]:
    """A site goes with its clients, unless it is `renewed`, which only replaces its bridge's secret."""
    revoked = dict.fromkeys(names)
    identities: list[Identity | None] = []
    for name in names:
        if (site := name.removeprefix(f"{SITES}/")) != name and site in register.sites:
            identities.append(register.sites[site].identity)
            register.sites[site].identity = None
            revoked |= {} if site == renewed else dict.fromkeys(register.at(site))
        elif name not in register.identities:
            raise InputError(f"cannot revoke {name!r:.80}: {folder} has no such identity")
    identities += [register.identities.pop(name, None) for name in revoked]
    register.sites = {name: site for name, site in register.sites.items() if site.identity or name == renewed}
    register.revoked_serials += [identity.serial for identity in identities if identity and identity.serial]
    return list(revoked)


def _newcomers(register: Register, add: Sequence[str]) -> list[str]:
    if OPERATOR in map(check_name, add):
        raise InputError(f"the name {OPERATOR!r} is taken by the identity that watches and stops runs")
    issued = [name for name in dict.fromkeys([*STAFF, *add]) if name not in register.identities]
    if len(register.identities) + len(issued) > MAX_MEMBERS + len(STAFF):
        raise InputError(f"a federation has at most {MAX_MEMBERS:,} clients")
    _check_case([*register.identities, *issued])
    return issued


def _configure(
    plan: Provisioned, settings: Mapping[str, Any], site: str | None, site_settings: Mapping[str, Any]
) -> None:
    register = plan.register
    try:
        _update(register, settings)
        if site is not None:
            if check_bridged(site) not in register.sites:
                register.sites[site] = SiteBroker()
                if not site_settings.get("hosts"):
                    # It is on this machine, perhaps beside the others.
                    register.sites[site].port = (
                        max(one.port for one in (register, *register.sites.values())) + 1
                    )
            _update(register.sites[site], site_settings)
        elif any(value is not None for value in site_settings.values()):
            raise InputError("a site's host, port and path need --site NAME")
        for name in (None, *register.sites):
            Broker(broker_path=str(plan.broker_path(name)))
    except ValidationError as error:
        raise InputError(explain(error)) from error
    _check_case(register.sites)
    for name, broker in register.sites.items():
        # With a certificate for the hub's name, a site could pose as the hub to the others.
        if shared := [host for host in broker.hosts if host in register.hosts and not is_loopback(host)]:
            raise InputError(f"site {name!r} and the hub are both called {shared[0]}: give each its own name")
        if all(map(is_loopback, register.hosts)) and not all(map(is_loopback, broker.hosts)):
            raise InputError(
                f"site {name!r} cannot reach a hub on {register.hosts[0]}: give the hub's --host"
            )


def _update(broker: Broker, settings: Mapping[str, Any]) -> None:
    for key, value in settings.items():
        if value is not None:
            setattr(broker, key, value)


def _check_case(names: Iterable[str]) -> None:
    folders: dict[str, str] = {}
    for name in names:
        if (other := folders.setdefault(normalize("NFD", name).casefold(), name)) != name:
            raise InputError(f"{name!r} and {other!r} would share a folder on systems that ignore case")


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


def _carry_out(plan: Provisioned, places: Mapping[str, str | None]) -> None:
    """The register is stored last, so the same command mends an interrupted one."""
    folder, register = plan.folder, plan.register
    authority = _authority(folder / AUTHORITY)
    keys = _key_register(folder)
    _write(folder, {".gitignore": "*\n"})
    for name in plan.revoked:
        if (site := name.removeprefix(f"{SITES}/")) == name:
            shutil.rmtree(plan.credentials(name), ignore_errors=True)
        elif site not in register.sites:
            shutil.rmtree(plan.broker_folder(site), ignore_errors=True)
    for name in plan.issued:
        register.identities[name], files = _issue(name, register, authority)
        _write(plan.credentials(name), files | {CA: authority.certificate_pem})
    for name, place in places.items():
        register.identities[name].site = place
        if place:
            _write(plan.credentials(name), {SITE: f"{place}\n"})
    for site, broker in register.sites.items():
        if not broker.identity:
            # No client's name begins with an underscore.
            broker.identity, broker.secrets = _issue(f"_site-{site}", register, authority)
    for place in (None, *register.sites):
        _write_broker(plan, place, authority)
    for name, files in keys.follow(register, authority):
        _write(plan.credentials(name), files)
        if name not in plan.issued:
            plan.resealed[name] = list(files)
    _write(folder / AUTHORITY, {_KEY_REGISTER: keys.model_dump_json(indent=1), _REGISTER: register.dump()})


def _key_register(folder: Path) -> KeyRegister:
    path = folder / AUTHORITY / _KEY_REGISTER
    if not path.exists():
        # Starting afresh would leave the keys that are out there beyond revoking.
        if (folder / COORDINATOR / SEAL_CERTIFICATE).exists():
            raise InputError(f"{path} is missing: restore it, or name a new folder")
        _write(path.parent, {path.name: KeyRegister().model_dump_json()})
    return KeyRegister.read(path)


def _write_broker(plan: Provisioned, site: str | None, authority: Authority) -> None:
    register = plan.register
    server = authority.for_broker((register.sites[site] if site else register).hosts)
    files = {
        CA: authority.certificate_pem,
        "server.crt": server.certificate_pem,
        "server.key": server.key_pem,
        "acl": mosquitto.acl(register, site),
        "mosquitto.conf": mosquitto.configuration(register, plan.broker_path(site), site),
    }
    if register.auth == "password":
        files["passwords"] = mosquitto.passwords(register, site)
    else:
        files["revoked.crl"] = authority.revocations(register.revoked_serials)
        files |= register.sites[site].secrets if site else {}
    _write(plan.broker_folder(site), files)
    (plan.broker_folder(site) / "conf.d").mkdir(exist_ok=True)


def _authority(folder: Path) -> Authority:
    if not (folder / _REGISTER).exists():
        authority = Authority.create()
        files = {CA: authority.certificate_pem, "ca.key": authority.key_pem}
        _write(folder, files | {_REGISTER: Register().dump()})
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
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(text.encode())
            Path(draft).replace(folder / name)
        except PermissionError as error:
            # Windows does not replace a file that is open, as in an editor or a virus scanner.
            raise InputError(
                f"cannot replace {folder / name}: {error.strerror}; close what has it open, "
                "and give the same command again"
            ) from error
        finally:
            Path(draft).unlink(missing_ok=True)
