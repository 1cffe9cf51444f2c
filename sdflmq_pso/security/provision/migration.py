"""What a folder of format 1 holds, and one of format 2 does not."""

from pathlib import Path

from pydantic import BaseModel

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.security.provision import mosquitto, rights
from sdflmq_pso.security.provision.register import AUTHORITY, PENDING, Register, read_json
from sdflmq_pso.security.seal.key_messages import Key
from sdflmq_pso.transport.credentials import SEAL_CERTIFICATE

KEY_REGISTER = "seals.json"


class _Issued(BaseModel):
    name: str
    key: Key
    # The user name, or the password's hash up to its salt, that the key was issued with.
    login: str


class _KeyRegister(BaseModel):
    issued: list[_Issued]
    revoked: list[_Issued]


def merge_keys(folder: Path, register: Register) -> None:
    """Format 1 lists the seal keys in a file of their own, if it has any."""
    if not (path := folder / AUTHORITY / KEY_REGISTER).exists():
        interrupted = any(path.parent.glob(PENDING.format("*")))
        # Starting afresh would leave the keys that are out there beyond revoking.
        if (folder / COORDINATOR / SEAL_CERTIFICATE).exists() and not interrupted:
            raise InputError(f"{path} is missing: restore it, or name a new folder")
        return
    keys = read_json(_KeyRegister, path)
    register.revoked_keys = {one.key: one.name for one in keys.revoked}
    for one in keys.issued:
        holder = register.identities.get(one.name)
        if holder and one.login == ((holder.password_hash or "").rpartition("$")[0] or holder.username):
            holder.seal_key = one.key
        else:
            register.revoked_keys[one.key] = one.name


def dropped_acl(register: Register, site: str | None) -> str:
    """Format 1 also lets a site's clients use the hub's topics, at the site and through its bridge."""
    lines: list[str] = []
    for name, client in register.identities.items():
        if client.site and (user := client if site else register.sites[client.site].identity):
            lines += mosquitto.user_lines(user, rights.of_client(Topics(register.federation), name))
    return "\n".join(lines)


def dropped_configuration(register: Register, site: str) -> str:
    lines = [
        "connection hub",
        "keepalive_interval 15",
        "# For a client or coordinator that knows nothing of sites.",
    ]
    for name in register.at(site):
        reads, writes = rights.of_client(Topics(register.federation), name)
        lines += [*(f"topic {one} in 0" for one in reads), *(f"topic {one} out 0" for one in writes)]
    return "\n".join(lines)
