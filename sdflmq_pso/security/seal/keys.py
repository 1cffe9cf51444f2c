"""An identity's signing key, and the CA's certificate for it."""

from dataclasses import dataclass, replace

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from sdflmq_pso.errors import InputError
from sdflmq_pso.security.roles import role_of
from sdflmq_pso.security.seal.envelope import NOBODY, Envelope, Header, SealType, Signer

_ECDSA = ec.ECDSA(hashes.SHA256())


def _statement(role: str, name: str, identity: bytes) -> bytes:
    """No X.509 structure begins like this, so the authority's two kinds of signature cannot be confused."""
    return b"\0".join((b"sdflmq-pso seal 1 identity", role.encode(), identity, name.encode()))


def certify(authority: ec.EllipticCurvePrivateKey, name: str, identity: bytes) -> bytes:
    return authority.sign(_statement(role_of(name), name, identity), _ECDSA)


def _summary(envelope: Envelope) -> bytes:
    """Ed25519 would hash a whole chunk twice, and with the slower SHA-512."""
    digest = hashes.Hash(hashes.SHA256())
    digest.update(envelope.context)
    digest.update(envelope.secret)
    return b"sdflmq-pso seal 1 message\0" + digest.finalize()


def check_signature(envelope: Envelope, identity: bytes) -> None:
    try:
        Ed25519PublicKey.from_public_bytes(identity).verify(envelope.signature, _summary(envelope))
    except InvalidSignature:
        raise InputError("its signature is wrong") from None


@dataclass(frozen=True)
class Keys:
    """`revoked` holds the public keys of identities that no longer count."""

    name: str
    key: Ed25519PrivateKey
    certificate: bytes
    authority: ec.EllipticCurvePublicKey
    revoked: frozenset[bytes] = frozenset()

    def signer(self, key: bytes = NOBODY, to: bytes = NOBODY) -> Signer:
        return Signer(key, to, self.key.public_key().public_bytes_raw(), self.certificate)

    def sign(self, envelope: Envelope) -> Envelope:
        return replace(envelope, signature=self.key.sign(_summary(envelope)))

    def sign_cleartext(self, topic: str, message: bytes, key: bytes = NOBODY, to: bytes = NOBODY) -> bytes:
        """For a greeting, a last will or a stop, which are sent without a channel."""
        return self.sign(Envelope(topic, message, Header(SealType.SIGNED), self.signer(key, to), b"")).dump()

    def check_signer(self, signer: Signer, role: str, name: str) -> None:
        try:
            self.authority.verify(signer.certificate, _statement(role, name, signer.identity), _ECDSA)
        except InvalidSignature:
            raise InputError(
                f"its key is not certified for the {role} {name!r:.80} by this federation's authority"
            ) from None
        if signer.identity in self.revoked:
            raise InputError("its key was revoked")

    def check(self, envelope: Envelope, role: str, name: str) -> Signer:
        """Return the signer, if the identity `name` has signed the envelope."""
        if not envelope.signer:
            raise InputError("it is not signed")
        self.check_signer(envelope.signer, role, name)
        check_signature(envelope, envelope.signer.identity)
        return envelope.signer
