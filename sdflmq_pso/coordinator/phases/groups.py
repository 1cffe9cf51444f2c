"""Which clients count in a round only together."""

import random
from collections.abc import Collection, Iterable, Sequence

from sdflmq_pso.aggregation.masking.graph import FEWEST_CLIENTS

# A group is kept as it is for this many rounds after one of its clients has gone, in case that one returns.
PATIENT_ROUNDS = 5


class Groups:
    """Each client by itself."""

    def of(self, name: str) -> Sequence[str]:
        return (name,)

    def whole(self, names: Iterable[str]) -> list[str]:
        """Those of `names` whose group is complete among them."""
        return list(names)

    def regroup(self, round: int, present: Collection[str], needed: int) -> None:
        """Take in who has come and gone, so that whole groups hold `needed` clients if that is possible."""

    def sit_out(self, round: int, names: Iterable[str]) -> None:
        """These clients had no examples."""

    def state(self) -> list[list[str]]:
        return []


class FixedGroups(Groups):
    """Groups of at least three, for masked sums over a changing sample of the clients.

    With enough sums of overlapping samples, least squares would give each client's update (So et al. 2021).
    If every sum is of whole groups, it gives only each group's.
    """

    def __init__(self, seed: int, saved: Iterable[Sequence[str]] = ()) -> None:
        self._seed = seed
        self._group = {name: tuple(group) for group in saved for name in group}
        # The last round in which each client was there, and the last in which it had no examples.
        self._seen: dict[str, int] = {}
        self._empty: dict[str, int] = {}

    def of(self, name: str) -> Sequence[str]:
        return self._group.get(name, ())

    def whole(self, names: Iterable[str]) -> list[str]:
        given = dict.fromkeys(names)
        return [name for name in given if name in self._group and given.keys() >= {*self._group[name]}]

    def regroup(self, round: int, present: Collection[str], needed: int) -> None:
        self._empty = {name: at for name, at in self._empty.items() if round - at < PATIENT_ROUNDS}
        if len(usable := set(present) - self._empty.keys()) < needed:
            usable = set(present)
        if len(usable) < needed:
            return
        self._seen = {name: self._seen.get(name, round) for name in self._group} | dict.fromkeys(
            usable, round
        )
        awaited = {
            name for name, at in self._seen.items() if round - at < PATIENT_ROUNDS
        } - self._empty.keys()
        self._form(usable | awaited, usable, round)
        if len(self.whole(usable)) < needed:
            self._form(usable, usable, round)
        if len(self.whole(usable)) < needed and self._group:
            # The round cannot do without the one or two who wait for a third.
            smallest = min(self.state(), key=len)
            merged = (*smallest, *sorted(usable - self._group.keys()))
            self._group |= dict.fromkeys(merged, merged)

    def sit_out(self, round: int, names: Iterable[str]) -> None:
        self._empty |= dict.fromkeys(names, round)

    def state(self) -> list[list[str]]:
        return [list(group) for group in sorted(set(self._group.values()))]

    def _form(self, staying: Collection[str], usable: set[str], round: int) -> None:
        """Groups keep those who are staying. Whoever is left without a group waits until there are three."""
        shrunk = ([name for name in group if name in staying] for group in self.state())
        groups = [group for group in shrunk if len(group) >= FEWEST_CLIENTS]
        loose = sorted(usable.difference(*groups))
        random.Random(f"{self._seed}/{round}/groups").shuffle(loose)
        count = len(loose) // FEWEST_CLIENTS
        groups += [sorted(loose[first::count]) for first in range(count)]
        self._group = {name: tuple(group) for group in groups for name in group}
