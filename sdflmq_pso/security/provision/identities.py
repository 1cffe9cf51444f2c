"""Issues what an identity needs: a login for the broker, and a key for sealing."""

import re
import secrets
from collections.abc import Iterator, Mapping

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.security.provision.authority import Authority, key_pem
from sdflmq_pso.security.provision.mosquitto import password_hash
from sdflmq_pso.security.provision.register import Identity, Register, escaped
from sdflmq_pso.security.roles import OPERATOR, role_of
from sdflmq_pso.security.seal.key_files import Certificate
from sdflmq_pso.security.seal.keys import certify
from sdflmq_pso.transport.credentials import CERTIFICATE, KEY, PASSWORD, SEAL_CERTIFICATE, SEAL_KEY, USERNAME

Files = dict[str, str]


def issue_login(name: str, register: Register, authority: Authority) -> tuple[Identity, Files]:
    if register.auth == "password":
        password = secrets.token_urlsafe(32)
        identity = Identity(username=escaped(name), password_hash=password_hash(password))
        return identity, {USERNAME: f"{identity.username}\n", PASSWORD: f"{password}\n"}
    # A revocation list stops only new connections. With a user name that is never used again, the ACL
    # stops an open one too, even if the client is added again. A common name holds 64 bytes.
    username = f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:47]}.{secrets.token_hex(8)}"
    pair = authority.for_user(username)
    files = {CERTIFICATE: pair.certificate_pem, KEY: key_pem(pair.key)}
    return Identity(username=username, serial=pair.certificate.serial_number), files


def issue_seal_keys(
    register: Register, authority: Authority, announced: Mapping[str, str]
) -> Iterator[tuple[str, Files]]:
    """Give a key to each identity without one, and a new certificate to each that must learn of a revocation.

    `announced` are the revoked keys that the certificates already list.
    """
    point = authority.key.public_key().public_bytes(Encoding.X962, PublicFormat.CompressedPoint)
    # The coordinator vouches for the clients to each other, so a client needs to know only of coordinators.
    coordinators = [key for key, name in register.revoked_keys.items() if name == COORDINATOR]
    distrusted = {COORDINATOR: list(register.revoked_keys), OPERATOR: []}
    for name, identity in register.identities.items():
        files, revoked = {}, distrusted.get(name, coordinators)
        if not identity.seal_key:
            key = Ed25519PrivateKey.generate()
            identity.seal_key, files[SEAL_KEY] = key.public_key().public_bytes_raw().hex(), key_pem(key)
        if files or set(revoked).difference(announced):
            certificate = Certificate(
                name=name,
                role=role_of(name),
                key=identity.seal_key,
                signature=certify(authority.key, name, bytes.fromhex(identity.seal_key)).hex(),
                authority=point.hex(),
                revoked=revoked,
            )
            yield name, files | {SEAL_CERTIFICATE: certificate.model_dump_json(indent=1) + "\n"}
