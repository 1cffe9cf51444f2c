"""The keys of one masking: a client's own, and what the others and the coordinator derive from them."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from hashlib import shake_256

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from sdflmq_pso.aggregation.masking import shamir
from sdflmq_pso.aggregation.masking.graph import FEWEST_CLIENTS, Quorums, quorums
from sdflmq_pso.aggregation.masking.ranges import OwnRanges
from sdflmq_pso.aggregation.masking.streams import Mask
from sdflmq_pso.errors import InputError

# A client's public keys are the one for its shares, the one for its pair masks, and a hash of its own seed.
SHARE_KEY, PAIR_KEY, SEED_HASH = slice(0, 32), slice(32, 64), slice(64, 96)
# Each key encrypts a single message.
_NONCE = bytes(12)
# An unusable public key fails with any private one.
_TEST_KEY = X25519PrivateKey.generate()


def derive(secret: bytes, *labels: str) -> bytes:
    return HKDF(SHA256(), 32, None, "/".join(("sdflmq mask", *labels)).encode()).derive(secret)


def private_key(secret: bytes) -> X25519PrivateKey:
    """This takes as long as an agreement, so a key is made once for all of its neighbours."""
    return X25519PrivateKey.from_private_bytes(secret)


def public_key(key: X25519PrivateKey) -> bytes:
    return key.public_key().public_bytes_raw()


def agree(key: X25519PrivateKey, public: bytes) -> bytes:
    try:
        return key.exchange(X25519PublicKey.from_public_bytes(public))
    except ValueError:
        raise InputError("a key for masking is unusable") from None


def usable(keys: bytes) -> bool:
    with suppress(InputError):
        return all(agree(_TEST_KEY, keys[part]) for part in (SHARE_KEY, PAIR_KEY))
    return False


def pair_mask(name: str, key: X25519PrivateKey, other: str, keys: bytes) -> Mask:
    """The first of the two by name adds it, and the other subtracts it."""
    return derive(agree(key, keys[PAIR_KEY]), "pair"), name < other


def own_mask(seed: bytes) -> Mask:
    return derive(seed, "own"), True


class OwnKeys:
    """One client's part in one masking. Each step happens once: asked again, it gives the same answer."""

    quorums: Quorums

    def __init__(self, name: str, ranges: OwnRanges | None = None) -> None:
        self._name, self.ranges = name, ranges
        self._pair_secret, self._seed, self.noise_seed = (os.urandom(32) for _ in range(3))
        self._share_key, self._pair_key = X25519PrivateKey.generate(), private_key(self._pair_secret)
        self.public = public_key(self._share_key) + public_key(self._pair_key) + derive(self._seed, "hash")
        self.clients = 0
        self._neighbours: dict[str, bytes] = {}
        self._agreed: dict[str, bytes] = {}
        self._given: dict[str, bytes] = {}
        self._own_share = b""
        self._absent: dict[int, frozenset[str]] = {}
        self._received: dict[str, bytes] | None = None
        self._contributors: frozenset[str] | None = None

    def share(self, clients: int, neighbours: Mapping[str, bytes]) -> dict[str, bytes]:
        """For each neighbour, encrypted to it, a share of the own seed and one of the pair secret."""
        if self.clients:
            return self._given
        name = self._name
        if clients < FEWEST_CLIENTS or name in neighbours or len(neighbours) != quorums(clients).degree:
            raise InputError(f"{len(neighbours)} neighbours do not hide a client among {clients}")
        self._agreed = {n: agree(self._share_key, keys[SHARE_KEY]) for n, keys in neighbours.items()}
        self.clients, self.quorums, self._neighbours = clients, quorums(clients), dict(neighbours)
        holders = sorted([name, *neighbours])
        seeds, pairs = (
            shamir.split(secret, len(holders), self.quorums.threshold)
            for secret in (self._seed, self._pair_secret)
        )
        for holder, of_seed, of_pair in zip(holders, seeds, pairs, strict=True):
            if holder == name:
                self._own_share = of_seed
            else:
                self._given[holder] = self._cipher(name, holder).encrypt(_NONCE, of_seed + of_pair, None)
        return self._given

    def masked_ranges(self, turn: int, absent: Collection[str]) -> bytes:
        """Under a pad for each neighbour that is not `absent`. The pads cancel if all of them answer too.

        Each turn has new pads, and one set of neighbours: two answers under the same pads would bare some.
        """
        if not self.ranges:
            return b""
        if self._absent.setdefault(turn, frozenset(absent)) != frozenset(absent):
            raise InputError("it has sent its ranges with other neighbours")
        present = self._agreed.keys() - absent
        if len(present) + 1 < self.quorums.threshold:
            raise InputError("too few of its neighbours are left")
        values, label = self.ranges.with_shares(self.clients), f"sdflmq mask/ranges/{turn}".encode()
        for name in present:
            pad = np.frombuffer(shake_256(self._agreed[name] + label).digest(values.nbytes), "<u8")
            (np.add if self._name < name else np.subtract)(values, pad, out=values)
        return values.astype("<u8").tobytes()

    def masks(self, received: Mapping[str, bytes]) -> list[Mask]:
        """The own mask, and one with each neighbour whose shares have come."""
        if not (self.clients and received.keys() <= self._neighbours.keys()):
            raise InputError("its role has shares of clients that are not its neighbours")
        if len(received) + 1 < self.quorums.threshold:
            raise InputError("too few of its neighbours have given shares")
        self._received = dict(received)
        pairs = (pair_mask(self._name, self._pair_key, n, self._neighbours[n]) for n in received)
        return [own_mask(self._seed), *pairs]

    def reveal(self, contributors: Collection[str], count: int) -> dict[str, bytes]:
        """A share of each contributor's seed, and of each other neighbour's pair secret. Never both."""
        if self._received is None:
            raise InputError("it has sent nothing under these masks")
        inside = frozenset(contributors).intersection([self._name, *self._received])
        if self._name not in inside or len(inside) < self.quorums.threshold or count < self.quorums.fewest:
            raise InputError("the sum has too few clients")
        if self._contributors not in (None, inside):
            raise InputError("it has answered for other contributors")
        self._contributors = inside
        shares = {self._name: self._own_share}
        for name, sealed in self._received.items():
            with suppress(InvalidTag):
                both = self._cipher(name, self._name).decrypt(_NONCE, sealed, None)
                shares[name] = both[: shamir.SHARE_BYTES] if name in inside else both[shamir.SHARE_BYTES :]
        return shares

    def _cipher(self, sender: str, recipient: str) -> ChaCha20Poly1305:
        other = recipient if sender == self._name else sender
        return ChaCha20Poly1305(derive(self._agreed[other], "shares", sender, recipient))
