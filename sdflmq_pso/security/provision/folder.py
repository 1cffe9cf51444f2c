"""Makes and keeps the folder of a closed federation: a CA, the identities and the broker's files."""

import os
import secrets
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from unicodedata import normalize

from filelock import FileLock
from pydantic import ValidationError

from sdflmq_pso.errors import InputError, explain
from sdflmq_pso.protocol.fields import MAX_MEMBERS
from sdflmq_pso.protocol.sensor_topics import check_apart
from sdflmq_pso.protocol.topics import check_name
from sdflmq_pso.security.provision import migration
from sdflmq_pso.security.provision.authority import Authority, key_pem
from sdflmq_pso.security.provision.broker_files import editable_files
from sdflmq_pso.security.provision.identities import Files, issue_login, issue_seal_keys
from sdflmq_pso.security.provision.register import (
    AUTHORITY,
    PENDING,
    Broker,
    Register,
    SensorRights,
    SiteBroker,
    escaped,
    read_json,
    remote_path,
)
from sdflmq_pso.security.roles import OPERATOR, STAFF
from sdflmq_pso.transport.address import is_loopback
from sdflmq_pso.transport.bridge import check_bridged
from sdflmq_pso.transport.credentials import CA, SITE

BROKER, CLIENTS, SITES = "broker", "clients", "sites"
_REGISTER = "register.json"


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


class _Place(NamedTuple):
    site: str | None
    sensors: SensorRights | None


def provision(
    folder: Path,
    add: Sequence[str] = (),
    revoke: Sequence[str] = (),
    *,
    site: str | None = None,
    site_settings: Mapping[str, Any] | None = None,
    sensors: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Provisioned:
    """Revoke, then add. `settings` are fields of `Register`; one that is None or left out stays as it is.

    Those who already have an identity keep it. The coordinator and the operator always have one. With `site`,
    those in `add` are at that site from now on, and `site_settings` are fields of its `Broker`. With
    `sensors`, the fields of `SensorRights`, those in `add` have these rights from now on.
    """
    granted = _sensor_rights(sensors, add)

    def plan(stored: Register) -> tuple[Provisioned, dict[str, _Place]]:
        register = stored.model_copy(deep=True, update={"format": 2})
        if register.identities and settings.get("auth") not in (None, register.auth):
            raise InputError(
                f"{folder} uses {register.auth}s, and that cannot change: provision a new folder"
            )
        # A client whose secret is replaced stays where it was, with its sensors.
        old = {name: register.identities.get(name) for name in add}
        places = {
            name: (site or (own.site if own else None), granted or (own.sensors if own else None))
            for name, own in old.items()
        }
        revoked = _revoke(folder, register, revoke, renewed=site)
        done = Provisioned(folder, register, _newcomers(register, add), revoked)
        _configure(done, settings, site, site_settings or {})
        return done, {
            name: _Place(at if at in register.sites else None, own) for name, (at, own) in places.items()
        }

    try:
        # Checked before the lock too, so that bad input leaves no folder behind.
        plan(_read(folder))
        (folder / AUTHORITY).mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(folder / AUTHORITY / "lock"):
            done, places = plan(stored := _read(folder))
            _carry_out(done, places, stored)
    except OSError as error:
        raise InputError(f"cannot use {error.filename or folder}: {error.strerror}") from error
    return done


def _sensor_rights(sensors: Mapping[str, Any] | None, names: Sequence[str]) -> SensorRights | None:
    if not sensors:
        return None
    if not (names and sensors.get("topics")):
        raise InputError("to grant sensors' topics, name the gateways and give --topic")
    try:
        granted = SensorRights(**sensors)
    except ValidationError as error:
        raise InputError(explain(error)) from error
    check_apart(granted.topics, granted.answers)
    return granted


def _revoke(folder: Path, register: Register, names: Sequence[str], renewed: str | None) -> list[str]:
    """A site goes with its clients, unless it is `renewed`, which only replaces its bridge's secret."""
    revoked = dict.fromkeys(names)
    gone = {}
    for name in dict.fromkeys(names):
        if (site := name.removeprefix(f"{SITES}/")) != name and site in register.sites:
            gone[name] = register.sites[site].identity
            register.sites[site].identity = None
            revoked |= {} if site == renewed else dict.fromkeys(register.at(site))
        elif name not in register.identities:
            raise InputError(f"cannot revoke {name!r:.80}: {folder} has no such identity")
    gone |= {name: register.identities.pop(name) for name in revoked if name in register.identities}
    register.sites = {name: site for name, site in register.sites.items() if site.identity or name == renewed}
    register.revoked_serials += [one.serial for one in gone.values() if one and one.serial]
    register.revoked_keys |= {one.seal_key: name for name, one in gone.items() if one and one.seal_key}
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
                    # The site is on this machine, where the other brokers may be too.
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
    register = read_json(Register, path)
    if register.format == 1:
        migration.merge_keys(folder, register)
    return register


def _carry_out(plan: Provisioned, places: Mapping[str, _Place], stored: Register) -> None:
    """An error in the input changes no file. The register is last, so a repeat mends an interruption."""
    folder, register = plan.folder, plan.register
    authority = _authority(folder / AUTHORITY)
    pending = list((folder / AUTHORITY).glob(PENDING.format("*")))
    earlier = [stored, *(read_json(Register, path) for path in pending)]
    files = _identity_files(plan, places, authority, stored.revoked_keys if stored.format > 1 else {})
    for site in (None, *register.sites):
        files[plan.broker_folder(site)] = _broker_files(plan, site, authority, earlier)

    pending.append(folder / AUTHORITY / PENDING.format(secrets.token_hex(8)))
    _write(folder / AUTHORITY, {pending[-1].name: register.dump()})
    _write(folder, {".gitignore": "*\n"})
    for name in plan.revoked:
        if (site := name.removeprefix(f"{SITES}/")) == name:
            shutil.rmtree(plan.credentials(name), ignore_errors=True)
        elif site not in register.sites:
            shutil.rmtree(plan.broker_folder(site), ignore_errors=True)
    for path, texts in files.items():
        _write(path, texts)
    for site in (None, *register.sites):
        (plan.broker_folder(site) / "conf.d").mkdir(exist_ok=True)
    pending.pop().replace(folder / AUTHORITY / _REGISTER)
    for path in (*pending, folder / AUTHORITY / migration.KEY_REGISTER):
        path.unlink(missing_ok=True)


def _identity_files(
    plan: Provisioned, places: Mapping[str, _Place], authority: Authority, announced: Mapping[str, str]
) -> dict[Path, Files]:
    """Also enters the new identities in the register."""
    register, files = plan.register, defaultdict[str, Files](dict)
    for name in plan.issued:
        register.identities[name], files[name] = issue_login(name, register, authority)
        files[name][CA] = authority.certificate_pem
    for name, place in places.items():
        register.identities[name].site, register.identities[name].sensors = place
        files[name] |= {SITE: f"{place.site}\n"} if place.site else {}
    for site, broker in register.sites.items():
        if not broker.identity:
            # No client's name begins with an underscore.
            broker.identity, broker.secrets = issue_login(f"_site-{site}", register, authority)
    for name, seal_files in issue_seal_keys(register, authority, announced):
        if CA not in files[name]:
            plan.resealed[name] = list(seal_files)
        files[name] |= seal_files
    return {plan.credentials(name): texts for name, texts in files.items() if texts}


def _broker_files(
    plan: Provisioned, site: str | None, authority: Authority, earlier: list[Register]
) -> Files:
    register = plan.register
    server = authority.for_broker((register.sites[site] if site else register).hosts)
    files = {
        CA: authority.certificate_pem,
        "server.crt": server.certificate_pem,
        "server.key": key_pem(server.key),
    }
    if register.auth == "certificate":
        files["revoked.crl"] = authority.revocations(register.revoked_serials)
        files |= register.sites[site].secrets if site else {}
    return files | editable_files(plan.broker_folder(site), plan.broker_path(site), site, register, earlier)


def _authority(folder: Path) -> Authority:
    if not (folder / _REGISTER).exists():
        authority = Authority.create()
        files = {CA: authority.certificate_pem, "ca.key": key_pem(authority.key)}
        _write(folder, files | {_REGISTER: Register().dump()})
    try:
        return Authority.load((folder / CA).read_bytes(), (folder / "ca.key").read_bytes())
    except (ValueError, TypeError) as error:
        raise InputError(f"{CA} and ca.key in {folder} are damaged, or not as they were written") from error


def _write(folder: Path, files: Files) -> None:
    """Each file appears whole and is never a link, as Mosquitto 2.1 needs. Only its owner can read it."""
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
