"""Encryption between two processes, and from the coordinator to all."""

from dataclasses import replace
from itertools import count

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from sdflmq_pso.errors import InputError
from sdflmq_pso.security.seal.envelope import Envelope, Header, SealType

# A message is dropped if this many later ones have arrived before it.
WINDOW = 4096


class ReplayWindow:
    """Accepts each number above `floor` once, in any order. Show it only numbers that are authentic."""

    def __init__(self, floor: int = 0) -> None:
        self._highest, self._seen = floor, (1 << WINDOW) - 1

    def accept(self, number: int) -> bool:
        behind = self._highest - number
        if behind < 0:
            self._highest, self._seen = number, (self._seen << min(-behind, WINDOW) | 1) % (1 << WINDOW)
            return True
        if behind >= WINDOW or self._seen >> behind & 1:
            return False
        self._seen |= 1 << behind
        return True


class Cipher:
    """One party encrypts with a key, and gives each message a header with another number."""

    def __init__(self, key: bytes) -> None:
        self._cipher = ChaCha20Poly1305(key)

    def close(self, envelope: Envelope) -> Envelope:
        nonce = envelope.header.number.to_bytes(12)
        return replace(envelope, secret=self._cipher.encrypt(nonce, envelope.secret, envelope.context))

    def open(self, envelope: Envelope) -> bytes:
        """The whole message. That is the cleartext if nothing was encrypted."""
        nonce = envelope.header.number.to_bytes(12)
        try:
            return self._cipher.decrypt(nonce, envelope.secret, envelope.context) or envelope.cleartext
        except InvalidTag:
            raise InputError("its seal is broken") from None


class EphemeralKey:
    """It is drawn anew for each coordinator and never stored, so a stolen folder opens no recording."""

    def __init__(self, name: str) -> None:
        self._name, self._key = name, X25519PrivateKey.generate()
        self.public = self._key.public_key().public_bytes_raw()

    def channel(self, name: str, public: bytes, id: bytes) -> "Channel":
        """Two channels from the same arguments would repeat nonces and accept replays: use only one."""
        try:
            shared = self._key.exchange(X25519PublicKey.from_public_bytes(public))
        except ValueError:
            raise InputError("its ephemeral key is not a valid one") from None
        return Channel(id, shared, self.public + self._name.encode(), public + name.encode())


class Channel:
    """Each direction has its own key. The `id` salts both keys, and tells a receiver which channel to use."""

    def __init__(self, id: bytes, shared: bytes, own: bytes, other: bytes) -> None:
        self.id = id
        self._outgoing, self._incoming = _cipher(id, shared, own, other), _cipher(id, shared, other, own)
        self._numbers, self._window = count(1), ReplayWindow()

    def close(self, type: SealType, topic: str, cleartext: bytes, secret: bytes, generation: int) -> Envelope:
        header = Header(type, self.id, generation, next(self._numbers))
        return self._outgoing.close(Envelope(topic, cleartext, header, None, secret))

    def open(self, envelope: Envelope) -> bytes | None:
        """None for a repeat, which an honest broker may send too."""
        message = self._incoming.open(envelope)
        return message if self._window.accept(envelope.header.number) else None


def _cipher(salt: bytes, shared: bytes, sender: bytes, recipient: bytes) -> Cipher:
    info = b"\0".join((b"sdflmq-pso seal 1 channel", sender, recipient))
    return Cipher(HKDF(hashes.SHA256(), 32, salt, info).derive(shared))
