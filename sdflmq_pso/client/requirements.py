"""The protections that a client can insist on."""

from collections.abc import Iterable

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.messages import MASK, SEAL

Require = str | Iterable[str] | None


def requirements(given: Require) -> frozenset[str]:
    """From words in any letter case, each of which may be a list with commas."""
    words = [given] if isinstance(given, str) else list(given) if isinstance(given, Iterable) else [given]
    found = set()
    for word in words if given is not None else ():
        found.update(word.lower().replace(",", " ").split() if isinstance(word, str) else [repr(word)])
    if unknown := sorted(found - {MASK, SEAL}):
        raise InputError(f"require takes {MASK} and {SEAL}, got {unknown[0]!r:.80}")
    return frozenset(found)
