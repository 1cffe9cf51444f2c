"""Subtrees that are kept apart, for a rule that compares them.

Random subtrees of equal size are the buckets of Karimireddy et al. (2022).
"""

from collections.abc import Collection, Mapping

import numpy as np

# A rule can tell a bad update only among this many.
FEWEST_SUBTREES = 3


def draw_buckets(
    groups: Mapping[str, str | None], unwilling: Collection[str], count: int, rng: np.random.Generator
) -> dict[str, str | None]:
    """Each client's subtree, or None for a client that is a root by itself. `groups` has each one's site.

    A site is one subtree, and the other clients are dealt into `count` buckets. A single bucket would leave
    nothing to compare, so with a `count` of 1 each stays by itself, as everyone does if sites are too few.
    """
    free = [name for name, site in sorted(groups.items()) if not site]
    if count == 1:
        enough = len(free) + len(set(filter(None, groups.values()))) >= FEWEST_SUBTREES
        return dict(groups) if enough else dict.fromkeys(groups)
    if count >= len(free):
        return dict(groups)
    # Those who may aggregate come first, so that they spread over the buckets. No site's name has a slash.
    dealt = sorted((free[index] for index in rng.permutation(len(free))), key=unwilling.__contains__)
    return {**groups, **{name: f"bucket/{place % count}" for place, name in enumerate(dealt)}}
