"""Shamir's secret sharing, for secrets of 32 bytes."""

import math
import secrets
from collections.abc import Mapping

SECRET_BYTES, SHARE_BYTES = 32, 33
# The first prime above every secret.
PRIME = 2**256 + 297


def split(secret: bytes, holders: int, threshold: int) -> list[bytes]:
    """The shares of the holders 1, 2 and so on. Fewer than `threshold` of them say nothing of the secret."""
    coefficients = [*(secrets.randbelow(PRIME) for _ in range(threshold - 1)), int.from_bytes(secret)]
    shares = []
    for holder in range(1, holders + 1):
        value = 0
        for coefficient in coefficients:
            value = value * holder + coefficient
        shares.append((value % PRIME).to_bytes(SHARE_BYTES))
    return shares


def join(shares: Mapping[int, bytes]) -> bytes:
    """Wrong or too few shares give a wrong secret, not an error."""
    secret = 0
    for holder, share in shares.items():
        others = [other for other in shares if other != holder]
        weight = math.prod(others) * pow(math.prod(other - holder for other in others), -1, PRIME)
        secret += int.from_bytes(share) * weight
    return (secret % PRIME).to_bytes(SHARE_BYTES)[-SECRET_BYTES:]
