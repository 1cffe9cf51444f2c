"""The authority's record of the keys for sealing. It has a file of its own, which version 0.1 passes over."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel, ValidationError

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.security.provision.authority import Authority
from sdflmq_pso.security.provision.register import Identity, Register
from sdflmq_pso.security.roles import OPERATOR, role_of
from sdflmq_pso.security.seal.key_files import Certificate
from sdflmq_pso.security.seal.key_messages import Key
from sdflmq_pso.security.seal.keys import certify
from sdflmq_pso.transport.credentials import SEAL_CERTIFICATE, SEAL_KEY


class Issued(BaseModel):
    """A key lasts as long as the `login` that it was issued with."""

    name: str
    key: Key
    login: str


class KeyRegister(BaseModel):
    issued: list[Issued] = []
    revoked: list[Issued] = []

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise InputError(f"{path} is damaged: {error.errors()[0]['msg']}") from error

    def follow(self, register: Register, authority: Authority) -> Iterator[tuple[str, dict[str, str]]]:
        """Revoke and issue keys until they match the identities. Gives each one's new or changed files."""
        logins = {name: _login(identity) for name, identity in register.identities.items()}
        kept = {one.name: one for one in self.issued if logins.get(one.name) == one.login}
        gone = [one for one in self.issued if one.name not in kept]
        self.issued, self.revoked = list(kept.values()), [*self.revoked, *gone]
        for name, login in logins.items():
            if name not in kept:
                key = Ed25519PrivateKey.generate()
                self.issued.append(
                    Issued(name=name, key=key.public_key().public_bytes_raw().hex(), login=login)
                )
                pem = key.private_bytes(
                    serialization.Encoding.PEM,
                    serialization.PrivateFormat.PKCS8,
                    serialization.NoEncryption(),
                )
                yield name, {SEAL_KEY: pem.decode()} | self._certificate(self.issued[-1], authority)
            elif _concerning(name, gone):
                yield name, self._certificate(kept[name], authority)

    def _certificate(self, issued: Issued, authority: Authority) -> dict[str, str]:
        point = authority.key.public_key().public_bytes(
            serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint
        )
        certificate = Certificate(
            name=issued.name,
            role=role_of(issued.name),
            key=issued.key,
            signature=certify(authority.key, issued.name, bytes.fromhex(issued.key)).hex(),
            authority=point.hex(),
            revoked=_concerning(issued.name, self.revoked),
        )
        return {SEAL_CERTIFICATE: certificate.model_dump_json(indent=1) + "\n"}


def _concerning(name: str, revoked: list[Issued]) -> list[str]:
    """The coordinator vouches for clients to each other, so a client needs to know only of coordinators."""
    return [
        one.key for one in revoked if name == COORDINATOR or (one.name == COORDINATOR and name != OPERATOR)
    ]


def _login(identity: Identity) -> str:
    """A certificate's user name is never used again, and neither is a password's salt."""
    return identity.password_hash.rpartition("$")[0] if identity.password_hash else identity.username
