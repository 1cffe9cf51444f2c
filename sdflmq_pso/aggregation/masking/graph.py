"""Who masks with whom, and how many shares give a secret back."""

import math
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

# No sum of fewer clients is ever opened.
FEWEST_CLIENTS = 3
# A sparse graph is sized for these fractions of colluding clients and of clients that drop out,
COLLUDERS, DROPOUTS = 0.2, 0.2
# and for these chances that the former learn an update, and that the latter spoil a sum.
LEAK, LOSS = 2.0**-40, 2.0**-30


@dataclass(frozen=True)
class Quorums:
    """Each client has `degree` neighbours, `threshold` shares give a secret, and a sum needs `fewest`."""

    degree: int
    threshold: int
    fewest: int


@cache
def quorums(clients: int) -> Quorums:
    """The sparsest graph that meets the bounds of Bell et al. (2020), or else the complete one."""
    colluders, survivors = math.floor(COLLUDERS * clients), math.ceil((1 - DROPOUTS) * clients)
    for degree in range(2, clients - 1, 2):
        cut_off = (COLLUDERS + DROPOUTS) ** (degree / 2)
        if clients * cut_off >= LEAK:
            continue
        bad, alive = (_hypergeometric(clients - 1, marked, degree) for marked in (colluders, survivors - 1))
        # The highest threshold that the drop-outs allow also withstands the most colluders.
        threshold = next((t for t in range(degree, 0, -1) if clients * math.fsum(alive[: t + 1]) < LOSS), 0)
        if clients * (math.fsum(bad[threshold:]) + cut_off) < LEAK:
            return Quorums(degree, threshold, survivors)
    threshold = max(FEWEST_CLIENTS, 2 * clients // 3 + 1)
    return Quorums(clients - 1, threshold, threshold)


def draw_ring(names: Collection[str]) -> list[str]:
    return secrets.SystemRandom().sample(sorted(names), len(names))


def neighbours(ring: list[str]) -> dict[str, set[str]]:
    """A Harary graph: each client's neighbours are those nearest to it on the ring."""
    reach = -(-quorums(len(ring)).degree // 2)
    return {
        name: {ring[(place + step) % len(ring)] for step in range(-reach, reach + 1)} - {name}
        for place, name in enumerate(ring)
    }


def _hypergeometric(population: int, marked: int, drawn: int) -> list[float]:
    ways = math.comb(population, drawn)
    return [math.comb(marked, k) * math.comb(population - marked, drawn - k) / ways for k in range(drawn + 1)]
