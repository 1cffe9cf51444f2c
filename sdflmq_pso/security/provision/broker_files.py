"""The files of one broker, with the lines that a user has added to them."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath

from sdflmq_pso.errors import InputError
from sdflmq_pso.security.provision import migration, mosquitto, own_lines, rights
from sdflmq_pso.security.provision.register import Register, remote_path


def editable_files(
    folder: Path, destination: PurePath, site: str | None, register: Register, earlier: Sequence[Register]
) -> dict[str, str]:
    """`folder` was written from one of the `earlier` registers, and is to be copied to `destination`."""
    earlier = [one for one in earlier if site is None or site in one.sites]
    outdated = [one for one in earlier if one.format == 1]

    def acl(found: str) -> str:
        users = {name: identity.username for name, identity, _ in rights.of_users(register, site)}
        renamed = {
            identity.username: users[name]
            for one in earlier
            for name, identity, _ in rights.of_users(one, site)
            if name in users
        }
        written = [mosquitto.acl(one, site) for one in earlier]
        written += [migration.dropped_acl(one, site) for one in outdated]
        return own_lines.acl(found, written, mosquitto.acl(register, site), renamed)

    def configuration(found: str) -> str:
        # The folder may have been moved since, so only the file itself knows the paths that were written.
        included = map(remote_path, re.findall(r"(?m)^include_dir (.*)conf\.d$", found))
        paths = [destination, *(path for path in included if f"acl_file {path / 'acl'}\n" in found)]
        written = [mosquitto.configuration(one, path, site) for one in earlier for path in paths]
        written += [migration.dropped_configuration(one, site) for one in outdated if site]
        return own_lines.configuration(found, written, mosquitto.configuration(register, destination, site))

    def passwords(found: str) -> str:
        written = [mosquitto.passwords(one, site) for one in earlier]
        return own_lines.passwords(found, written, mosquitto.passwords(register, site))

    merges = {"acl": acl, "mosquitto.conf": configuration}
    merges |= {"passwords": passwords} if register.auth == "password" else {}
    return {name: _merged(folder / name, merge) for name, merge in merges.items()}


def _merged(path: Path, merge: Callable[[str], str]) -> str:
    try:
        return merge(path.read_text(encoding="utf-8-sig") if path.exists() else "")
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8: save it so") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
