"""The base of every strategy: `ask` and `tell` for the caller, `propose` and `learn` for the author."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.placement.tree import Shape, Tree

# Two failures in a row bar a client from slots for this many rounds, and each further one doubles it.
_BAR_ROUNDS = 50


@dataclass(frozen=True)
class Context:
    """What a strategy knows when it proposes a tree."""

    names: tuple[str, ...]
    """Every client of the round, sorted."""
    eligible: tuple[str, ...]
    """Those that may aggregate, sorted. Never empty."""
    shape: Shape | None
    """The user's shape, or None where the strategy chooses."""
    round: int
    """How many rounds have been told."""
    rounds: int
    """How many are planned. A run may go past it."""
    rng: np.random.Generator
    """Seeded from the run's seed and the round, so there is no generator to save."""

    @property
    def levels(self) -> tuple[int, ...]:
        """The slots on each level of `shape`, or of one that suits the fleet, cut to the clients at hand."""
        shape = self.shape or Shape.suited_to(len(self.names))
        return shape.levels(len(self.names), len(self.eligible))

    def fill(self, ranked: Iterable[str]) -> Tree:
        """The tree whose slots go to the first of `ranked`, from the root down. The rest train anywhere."""
        levels = self.levels
        holders = list(ranked)[: sum(levels)]
        taken = set(holders)
        rest = [name for name in self.names if name not in taken]
        return Tree.layered(holders + [rest[i] for i in self.rng.permutation(len(rest))], levels)


@dataclass(frozen=True)
class Outcome:
    """What the coordinator saw of one round, on its own clock."""

    tree: Tree
    """The tree that ran. After a failure it is not the one proposed."""
    delay: float
    """Seconds until the root's result came. Infinite if it never did."""
    notices: Mapping[str, float]
    """Seconds until each client's notice came. Any or all may be missing."""
    failed: frozenset[str]
    """The clients that broke the round."""
    size: float
    """The model's number of parameters."""
    job: int
    """Changes whenever the clients' workload does."""
    rng: np.random.Generator

    @property
    def clean(self) -> bool:
        """Whether the times say how fast this tree is."""
        return not self.failed and 0 < self.delay < math.inf


class Strategy(ABC):
    """Chooses each round's tree.

    A subclass writes `propose`. One that learns also writes `learn`, `save` and `load`. Its options are the
    keyword arguments of its own `__init__`, which need not call this class's.
    """

    _shape: Shape | None = None
    _rounds = 50
    _seed = 0
    _round = 0
    _asked: frozenset[str] = frozenset()
    # For each client whose last turn in a slot failed: the failures in a row, and the round of the last.
    _failures: Mapping[str, tuple[int, int]] = {}

    @abstractmethod
    def propose(self, context: Context) -> Tree:
        """A tree of `context.names`. It may be called again before `learn`."""

    def learn(self, outcome: Outcome) -> None:  # noqa: B027
        """Take in a round's result."""

    def save(self) -> dict[str, Any]:
        """All that was learned, in JSON's types and without NaN or infinity."""
        return {}

    def load(self, saved: dict[str, Any]) -> None:  # noqa: B027
        """Take back what `save` gave."""

    def beliefs(self) -> dict[str, dict[str, float]]:
        """Labelled estimates for each client, for a report."""
        return {}

    def ask(self, names: Iterable[str], trainers_only: Collection[str] = ()) -> Tree:
        """The next round's tree. `trainers_only` get no slot unless there is nobody else."""
        everyone = tuple(sorted(set(names)))
        if not everyone:
            raise InputError("a tree needs at least one client")
        refusing = set(trainers_only)
        willing = tuple(name for name in everyone if name not in refusing) or everyone
        eligible = tuple(name for name in willing if not self._barred(name)) or willing
        tree = self.propose(Context(everyone, eligible, self._shape, self._round, self._rounds, self._rng(0)))
        if not isinstance(tree, Tree) or tree.parent.keys() != set(everyone):
            raise InputError(f"{type(self).__name__}.propose must return a Tree of exactly context.names")
        if barred := set(everyone).difference(eligible):
            tree = tree.without((), barred)
        self._asked = self._asked.union(tree.aggregators)
        return tree

    def tell(
        self,
        tree: Tree,
        delay: float,
        notices: Mapping[str, float] | None = None,
        failed: Collection[str] = (),
        size: float = 1.0,
        job: int = 0,
    ) -> None:
        """Report a round: see `Outcome` for the arguments."""
        if not delay >= 0:
            raise InputError(f"a delay must be at least 0 seconds, got {delay!r}")
        if not 0 < size < math.inf:
            raise InputError(f"a model's size must be above 0, got {size!r}")
        broke, held = frozenset(failed), set(tree.aggregators)
        failures = {name: record for name, record in self._failures.items() if name not in held - broke}
        for name in sorted(broke & (held | self._asked)):
            failures[name] = (failures.get(name, (0, 0))[0] + 1, self._round)
        usable = {n: float(t) for n, t in (notices or {}).items() if n in tree.parent and 0 <= t < math.inf}
        self.learn(Outcome(tree, float(delay), usable, broke, float(size), int(job), self._rng(1)))
        self._failures, self._asked = failures, frozenset()
        self._round += 1

    def state(self) -> dict[str, Any]:
        """JSON from which `restore` carries on exactly, in a strategy created with the same options."""
        return {
            "strategy": type(self).__name__,
            "seed": self._seed,
            "round": self._round,
            "asked": sorted(self._asked),
            "failures": {name: list(record) for name, record in self._failures.items()},
            "learned": self.save(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """Carry on from what `state` gave."""
        mine = type(self).__name__
        try:
            if state["strategy"] != mine:
                raise ValueError(f"it was saved by {state['strategy']}")
            self.load(state["learned"])
            self._seed, self._round = int(state["seed"]), int(state["round"])
            self._asked = frozenset(state["asked"])
            self._failures = {name: (count, last) for name, (count, last) in state["failures"].items()}
        except (KeyError, TypeError, ValueError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"the saved placement state does not fit {mine}: {cause}") from error

    def _rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, self._round, stream])

    def _barred(self, name: str) -> bool:
        count, last = self._failures.get(name, (0, 0))
        return count >= 2 and self._round <= last + (_BAR_ROUNDS << (count - 2))
