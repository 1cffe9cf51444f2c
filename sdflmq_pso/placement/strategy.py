"""The base of every strategy: `ask` and `tell` for the caller, `propose` and `learn` for the author."""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, Self

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.placement.buckets import draw_buckets
from sdflmq_pso.placement.context import Context, Outcome
from sdflmq_pso.placement.tree import Shape, Tree

__all__ = ["Context", "Outcome", "Roots", "Strategy"]

Roots = int | Literal["auto"]
Times = Mapping[str, float]

# Two failures in a row bar a client from slots for this many rounds, and each further one doubles it.
_BAR_ROUNDS = 50
_ABSENT_SITES = 200  # how many are remembered
_NO_SITE = ""


class Strategy(ABC):
    """Chooses each round's tree.

    A subclass writes `propose`. One that learns also writes `learn`, `save` and `load`. Its options are the
    keyword arguments of its own `__init__`, which need not call this class's. Each site gets an instance of
    its own, made with the same options, which sees only that site's clients.
    """

    _shape: Shape | None = None
    _rounds = 50
    _seed = 0
    _round = 0
    # False for a strategy that has subtrees of its own to keep apart.
    _draws_buckets = True
    _asked: frozenset[str] = frozenset()
    # For each client whose last turn in a slot failed: the failures in a row, and the round of the last.
    _failures: Mapping[str, tuple[int, int]] = {}
    # These names are mangled, so that they cannot clash with a subclass's.
    __roots: Roots = 1
    __arguments: tuple[tuple[Any, ...], dict[str, Any]]
    __sites: dict[str, "Strategy"]  # the longest absent first
    __site_of: Mapping[str, str] = {}

    def __new__(cls, *args: Any, **options: Any) -> Self:
        self = super().__new__(cls)
        self.__arguments, self.__sites = (args, options), {}
        return self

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

    def all_beliefs(self) -> dict[str, dict[str, float]]:
        """`beliefs`, with those of every site."""
        merged = dict(self.beliefs())
        for strategy in self.__sites.values():
            merged |= strategy.beliefs()
        return merged

    def ask(
        self,
        names: Iterable[str],
        trainers_only: Collection[str] = (),
        *,
        sites: Mapping[str, str | None] | None = None,
        downloads: Times | None = None,
        apart: bool = False,
    ) -> Tree:
        """The next round's tree, in which each of `sites` has a subtree and a root of its own.

        `trainers_only` get no slot. Where nobody else could take one they send straight to the coordinator,
        unless the whole tree may have only one root.
        `apart` is for a rule that compares the roots' updates. The clients without a site then form exactly
        `roots` random subtrees, each placed like a site. With `roots` 1 or `auto` they are all roots.
        """
        if apart := apart and self._draws_buckets:
            sites = self.__buckets({name: (sites or {}).get(name) for name in names}, set(trainers_only))
            names, trainers_only = sites, [*trainers_only, *(name for name in sites if not sites[name])]
        groups: dict[str, list[str]] = {}
        for name in sorted(set(names)):
            groups.setdefault((sites or {}).get(name) or _NO_SITE, []).append(name)
        if not groups:
            raise InputError("a tree needs at least one client")
        # An earlier attempt's clients stay in the map, since `tell` may name them as failed or late.
        site_of = {**self.__site_of, **{name: site for site, group in groups.items() for name in group}}
        self.__site_of = {name: site for name, site in site_of.items() if site}
        refusing, one_root = (
            set(trainers_only),
            self.__roots == 1 and groups.keys() == {_NO_SITE} and not apart,
        )
        parent: dict[str, str | None] = {}
        for site, group in sorted(groups.items()):
            strategy, willing = self.__of_site(site), [name for name in group if name not in refusing]
            if willing or one_root:
                parent |= strategy.__place(group, willing or group, _usable(downloads, group)).parent
            else:
                parent |= dict.fromkeys(group)
        for site in [site for site in self.__sites if site not in groups][:-_ABSENT_SITES]:
            del self.__sites[site]
        return Tree.forest(parent)

    def tell(
        self,
        tree: Tree,
        delay: float,
        notices: Times | None = None,
        failed: Collection[str] = (),
        size: float = 1.0,
        job: int = 0,
        *,
        arrivals: Times | None = None,
        downloads: Times | None = None,
        late: Collection[str] = (),
    ) -> None:
        """Report a round: see `Outcome` for the arguments."""
        if not delay >= 0:
            raise InputError(f"a delay must be at least 0 seconds, got {delay!r}")
        if not 0 < size < math.inf:
            raise InputError(f"a model's size must be above 0, got {size!r}")
        roots: dict[str, list[str]] = {}
        for root in tree.roots:
            roots.setdefault(self.__site_of.get(root, _NO_SITE), []).append(root)
        for site, tops in roots.items():
            strategy, part, took = self.__of_site(site), tree, float(delay)
            broke, slow = (
                frozenset(name for name in names if self.__site_of.get(name, _NO_SITE) == site)
                for names in (failed, late)
            )
            if len(roots) > 1:
                part, ends = tree.under(tops), _usable(arrivals, tops)
                took = max(ends.values()) if len(ends) == len(tops) and delay < math.inf else took
            if (failed or late) and not (broke or slow):
                took = math.inf  # Another site's trouble held this one up.
            told, came, fetched = (_usable(times, part.order) for times in (notices, arrivals, downloads))
            rng = strategy._rng(1)
            strategy.__take(Outcome(part, took, told, broke, float(size), int(job), rng, came, fetched, slow))
        self.__site_of = {}

    def state(self) -> dict[str, Any]:
        """JSON from which `restore` carries on exactly, in a strategy created with the same options."""
        state = {
            "strategy": type(self).__name__,
            "seed": self._seed,
            "round": self._round,
            "asked": sorted(self._asked),
            "failures": {name: list(record) for name, record in self._failures.items()},
            "learned": self.save(),
        }
        if self.__sites:
            state["sites"] = [[site, strategy.state()] for site, strategy in self.__sites.items()]
            state["site_of"] = dict(self.__site_of)
        return state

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
            self.__sites, self.__site_of = {}, dict(state.get("site_of", {}))
            sites = dict(state.get("sites", ()))
        except (KeyError, TypeError, ValueError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"the saved placement state does not fit {mine}: {cause}") from error
        for site, saved in sites.items():
            self.__of_site(site).restore(saved)

    def _set_up(self, shape: Shape | None, rounds: int, seed: int, roots: Roots) -> None:
        self._shape, self._rounds, self._seed, self.__roots = shape, rounds, seed, roots

    def __buckets(self, sites: Mapping[str, str | None], unwilling: set[str]) -> dict[str, str | None]:
        # This instance is told of no round in which every client is in a bucket.
        told = self._round + sum(strategy._round for strategy in self.__sites.values())
        count = 1 if self.__roots == "auto" else self.__roots
        return draw_buckets(sites, unwilling, count, np.random.default_rng([self._seed, told, 2]))

    def __of_site(self, site: str) -> "Strategy":
        """The strategy that places a site's clients. Those without a site are this one's own."""
        if site == _NO_SITE:
            return self
        strategy = self.__sites.pop(site, None)
        if strategy is None:
            args, options = self.__arguments
            strategy = type(self)(*args, **options)
            strategy._shape, strategy._rounds = self._shape, self._rounds
            strategy._seed = self._seed ^ zlib.crc32(site.encode())
        self.__sites[site] = strategy
        return strategy

    def __place(self, names: list[str], willing: list[str], downloads: Times) -> Tree:
        eligible = tuple(name for name in willing if not self._barred(name)) or tuple(willing)
        # A given shape leaves nothing to choose.
        roots = (
            (1 if self._shape else len(names)) if self.__roots == "auto" else min(self.__roots, len(names))
        )
        tree = self.propose(
            Context(
                tuple(names), eligible, self._shape, self._round, self._rounds, self._rng(0), roots, downloads
            )
        )
        if not isinstance(tree, Tree) or tree.parent.keys() != set(names):
            raise InputError(f"{type(self).__name__}.propose must return a Tree of exactly context.names")
        if len(tree.roots) > roots:
            raise InputError(
                f"{type(self).__name__}.propose gave {len(tree.roots)} roots, where context.roots is {roots}"
            )
        if barred := set(names).difference(eligible):
            tree = tree.without((), barred)
        self._asked = self._asked.union(tree.aggregators)
        return tree

    def __take(self, outcome: Outcome) -> None:
        broke, held = outcome.failed, set(outcome.tree.aggregators)
        failures = {name: record for name, record in self._failures.items() if name not in held - broke}
        for name in sorted(broke & (held | self._asked)):
            failures[name] = (failures.get(name, (0, 0))[0] + 1, self._round)
        self.learn(outcome)
        self._failures, self._asked = failures, frozenset()
        self._round += 1

    def _rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, self._round, stream])

    def _barred(self, name: str) -> bool:
        count, last = self._failures.get(name, (0, 0))
        return count >= 2 and self._round <= last + (_BAR_ROUNDS << (count - 2))


def _usable(times: Times | None, names: Iterable[str]) -> dict[str, float]:
    return {name: float(times[name]) for name in names if times and 0 <= times.get(name, -1) < math.inf}
