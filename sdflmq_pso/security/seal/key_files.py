"""The seal files of a credentials folder. `cryptography` is imported only once a key is read."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from sdflmq_pso.errors import InputError
from sdflmq_pso.security.roles import role_of
from sdflmq_pso.security.seal.key_messages import Key
from sdflmq_pso.transport.credentials import SEAL_CERTIFICATE, SEAL_KEY

if TYPE_CHECKING:
    from sdflmq_pso.security.seal.keys import Keys

log = logging.getLogger(__name__)

Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{2}){1,255}$")]


class Certificate(BaseModel):
    """The `authority`'s `signature` on an identity's `key`, and the keys that its holder must not trust."""

    format: Literal[1] = 1
    name: str
    role: str
    key: Key
    signature: Hex
    authority: Hex
    revoked: list[Key]

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json(_read(folder / SEAL_CERTIFICATE).removeprefix(b"\xef\xbb\xbf"))
        except ValidationError:
            raise InputError(f"{folder / SEAL_CERTIFICATE} is damaged: copy it again") from None


def has_keys(folder: Path | None) -> bool:
    """One of the two files is enough, and so is a broken link: damage must not pass for having no keys."""
    return bool(folder and any(os.path.lexists(folder / name) for name in (SEAL_KEY, SEAL_CERTIFICATE)))


def must_seal(folder: Path | None, seal: bool | None) -> bool:
    """Whether a party takes part in sealed runs only. Unless the user says, it does if it has keys."""
    return has_keys(folder) if seal is None else seal


def load_keys(folder: Path | None, name: str) -> "Keys":
    if not folder:
        raise InputError("seal needs --credentials, with a folder from provision")
    if not has_keys(folder):
        raise InputError(
            f"{folder} has no keys for seal: run provision on the federation's folder again, "
            f"and copy this identity's {SEAL_KEY} and {SEAL_CERTIFICATE} here"
        )
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    from sdflmq_pso.security.seal.keys import Keys

    certificate, pem = Certificate.read(folder), _read(folder / SEAL_KEY)
    if certificate.name != name:
        raise InputError(f"the keys in {folder} are those of {certificate.name!r:.80}, not of {name!r}")
    try:
        key = load_pem_private_key(pem, None)
        if not isinstance(key, ed25519.Ed25519PrivateKey):
            raise ValueError("it is another kind of key")
        point = bytes.fromhex(certificate.authority)
        authority = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), point)
        revoked = frozenset(map(bytes.fromhex, certificate.revoked))
        keys = Keys(name, key, bytes.fromhex(certificate.signature), authority, revoked)
        keys.check_signer(keys.signer(), role_of(name), name)
    except (ValueError, TypeError, UnsupportedAlgorithm, InputError):
        raise InputError(
            f"{SEAL_KEY} and {SEAL_CERTIFICATE} in {folder} are damaged, or do not belong together: "
            "copy both again"
        ) from None
    return keys


class Revocations:
    """The keys that a folder names as revoked, read again whenever its file has changed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._version: object = ()
        self._revoked: frozenset[bytes] = frozenset()

    def __call__(self) -> frozenset[bytes]:
        try:
            stat = (self._folder / SEAL_CERTIFICATE).stat()
            version = stat.st_ino, stat.st_ctime_ns, stat.st_mtime_ns, stat.st_size
        except OSError:
            version = None
        if version != self._version:
            self._version = version
            try:
                self._revoked = frozenset(map(bytes.fromhex, Certificate.read(self._folder).revoked))
            except InputError as error:
                log.warning("only the earlier revocations hold, since %s", error)
        return self._revoked


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
