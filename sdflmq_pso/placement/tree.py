"""Trees of clients, and the shapes that they are cut to."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sdflmq_pso.errors import InputError


@dataclass(frozen=True)
class Shape:
    """`depth` levels of aggregators, where each above the lowest has `width` aggregators as children."""

    depth: int
    width: int

    def __post_init__(self) -> None:
        for label, value in (("depth", self.depth), ("width", self.width)):
            if not isinstance(value, int | np.integer) or value < 1:
                raise InputError(f"{label} must be a whole number of at least 1, got {value!r}")

    @classmethod
    def suited_to(cls, clients: int) -> "Shape":
        """A shape in which no aggregator has more than about eight children."""
        if clients < 7:
            return cls(1, 1)
        depth = 2
        while 8**depth < clients:
            depth += 1
        return cls(depth, max(2, round(clients ** (1 / depth) - 0.75)))

    def levels(self, clients: int, eligible: int | None = None, roots: int = 1) -> tuple[int, ...]:
        """The slots on each level, from the `roots` down, when `eligible` of `clients` may aggregate.

        The lowest level shrinks, or goes, where that is needed to give every slot a holder and a child.
        """
        eligible = clients if eligible is None else eligible
        used = max(1, min(roots, eligible))
        sizes = [used]
        while len(sizes) < self.depth:
            full = sizes[-1] * self.width
            size = min(full, (clients - used) // 2, eligible - used)
            if size < full and size <= sizes[-1]:
                break
            sizes.append(size)
            used += size
        return tuple(sizes)


class Tree:
    """Who sends to whom in one round. `parent` maps each name to its parent's, and a root's to None.

    `Tree(parent)` insists on one root, since a second is usually a slip. `Tree.forest(parent)` takes any
    number. `root` is the first of `roots`.
    """

    __slots__ = ("children", "order", "parent", "root", "roots")

    def __init__(self, parent: Mapping[str, str | None]) -> None:
        self._link(parent, several_roots=False)

    @classmethod
    def forest(cls, parent: Mapping[str, str | None]) -> "Tree":
        """A tree with one root or more, each of which sends to the coordinator."""
        tree = cls.__new__(cls)
        tree._link(parent, several_roots=True)
        return tree

    def _link(self, parent: Mapping[str, str | None], several_roots: bool) -> None:
        self.parent: dict[str, str | None] = dict(parent)
        below: dict[str, list[str]] = {name: [] for name in self.parent}
        roots = []
        for name, above in self.parent.items():
            if above is None:
                roots.append(name)
            elif above in below:
                below[above].append(name)
            else:
                raise InputError(f"the parent of {name!r} is {above!r}, which is not in the tree")
        if len(roots) != 1 and not (roots and several_roots):
            found = ", ".join(map(repr, roots[:5])) or "none"
            raise InputError(f"a tree needs {'a' if several_roots else 'exactly one'} root, found {found}")
        order = roots.copy()
        for name in order:
            order.extend(below[name])
        if len(order) != len(below):
            lost = min(below.keys() - set(order))
            raise InputError(f"the tree has a cycle: {lost!r} never reaches the root {order[0]!r}")
        self.roots: tuple[str, ...] = tuple(roots)
        self.root: str = order[0]
        self.order: tuple[str, ...] = tuple(order)
        self.children: dict[str, tuple[str, ...]] = {name: tuple(kids) for name, kids in below.items()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and self.parent == other.parent

    def __hash__(self) -> int:
        return hash(frozenset(self.parent.items()))

    def __repr__(self) -> str:
        return f"Tree{'.forest' * (len(self.roots) > 1)}({self.parent!r})"

    @property
    def aggregators(self) -> tuple[str, ...]:
        """The clients that have children, parents first."""
        return tuple(name for name in self.order if self.children[name])

    @property
    def levels(self) -> list[list[str]]:
        """The roots, and then the aggregators at each depth below them."""
        levels = [list(self.roots)]
        while below := [kid for name in levels[-1] for kid in self.children[name] if self.children[kid]]:
            levels.append(below)
        return levels

    @classmethod
    def star(cls, names: Iterable[str]) -> "Tree":
        """Every client sends straight to the coordinator."""
        return cls.forest(dict.fromkeys(names))

    @classmethod
    def balanced(cls, names: Iterable[str], width: int) -> "Tree":
        """A heap: the first name is the root, and each client in turn takes the next `width` as children."""
        if width < 1:
            raise InputError(f"width must be at least 1, got {width!r}")
        ranked = list(names)
        return cls({name: ranked[(i - 1) // width] if i else None for i, name in enumerate(ranked)})

    @classmethod
    def layered(cls, names: Sequence[str], levels: Sequence[int]) -> "Tree":
        """The first names fill `levels` from the root down, and the rest are dealt out to the lowest."""
        above, start = names[: levels[0]], levels[0]
        parent: dict[str, str | None] = dict.fromkeys(above)
        for size in (*levels[1:], len(names) - sum(levels)):
            level = names[start : start + size]
            parent.update((name, above[i % len(above)]) for i, name in enumerate(level))
            above, start = level, start + size
        return cls.forest(parent)

    def without(self, names: Collection[str], trainers_only: Collection[str] = ()) -> "Tree":
        """This tree less `names`, in which only the children of a vacated slot get a new parent.

        The slot passes to one of those children, or else merges with the slot above. Clients in
        `trainers_only` take no slot, and give up theirs, unless no other client is left. Clients under
        different roots stay apart, and those left without anyone to aggregate for them become roots.
        """
        gone, barred = set(names), set(trainers_only)
        survivors = self.parent.keys() - gone
        if not survivors:
            raise InputError("no client would be left in the tree")
        if survivors <= barred and len(self.roots) == 1:
            barred = set()
        below: dict[str, list[str]] = {}
        # What each subtree hands to the slot above it: its top client, or its orphans.
        handed: dict[str, list[str]] = {}
        for name in reversed(self.order):
            kids = [top for child in self.children[name] for top in handed[child]]
            if name not in gone and name not in barred:
                below[name], handed[name] = kids, [name]
                continue
            heirs = [kid for kid in kids if kid not in barred]
            if name not in gone:
                below[name] = []
                kids.append(name)
            if heirs:
                heir = min(heirs, key=lambda kid: len(below[kid]))
                below[heir] += [kid for kid in kids if kid != heir]
                kids = [heir]
            handed[name] = kids
        above = {kid: name for name, kids in below.items() for kid in kids}
        return Tree.forest({name: above.get(name) for name in self.parent if name in survivors})

    def joined_by(self, names: Iterable[str]) -> "Tree":
        """This tree with `names` as trainers, each under the lowest aggregator that has fewest children."""
        lowest = [a for a in self.aggregators if not any(self.children[kid] for kid in self.children[a])]
        load = Counter({name: len(self.children[name]) for name in lowest or self.roots})
        parent = dict(self.parent)
        for name in names:
            parent[name] = host = min(load, key=load.__getitem__)
            load[host] += 1
        return Tree.forest(parent)

    def under(self, roots: Iterable[str]) -> "Tree":
        """The part of this tree that sends through `roots`."""
        order = list(roots)
        for name in order:
            order.extend(self.children[name])
        return Tree.forest({name: self.parent[name] for name in order})
