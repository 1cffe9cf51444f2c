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
    # Lagrange's terms are added as fractions, since an inverse takes longer than all else.
    numerator, denominator = 0, 1
    for holder, share in shares.items():
        divisor = holder * math.prod([other - holder for other in shares if other != holder])
        numerator = (numerator * divisor + int.from_bytes(share) * denominator) % PRIME
        denominator = denominator * divisor % PRIME
    secret = math.prod(shares) * numerator * pow(denominator, -1, PRIME)
    return (secret % PRIME).to_bytes(SHARE_BYTES)[-SECRET_BYTES:]
