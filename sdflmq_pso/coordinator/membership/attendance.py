"""Who counts in the rounds, and how much."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.coordinator.membership.participant import Participant
from sdflmq_pso.store.records import Record

# A client that was asked this often, and has never counted, is worth a warning before the end.
MISSES = 3
_CURE = "if it is slow, try --round-budget, or --staleness with enough rounds"


def weight_shares(total: Update, stand_ins: Mapping[str, float] = {}) -> dict[str, float]:
    if not total.examples:
        return {}
    weights = {name: total.counts.get(name, 0) for name in total.contributors} | dict(stand_ins)
    whole = total.examples + sum(stand_ins.values())
    return {name: round(weight / whole, 6) for name, weight in sorted(weights.items())}


class Attendance:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._counted: set[str] = set()
        self._misses: Counter[str] = Counter()

    def note(self, record: Record, asked: Collection[str], members: Mapping[str, Participant]) -> None:
        """One that still trains for an earlier round has not missed this one: its update may yet count."""
        self._counted.update(record.contributors)
        for name in sorted(set(asked).intersection(members) - self._counted):
            member = members[name]
            self._misses[name] += not member.late or member.late_in == record.round
            if self._misses[name] == MISSES:
                self._warn(f"{name} was asked {MISSES} times and has counted in no round: {_CURE}")

    def overlook(self, names: Collection[str]) -> None:
        """These clients cannot be drawn, as they are in no group."""
        self._misses.update(dict.fromkeys(names, 0))
        for name in names:
            self._warn(f"{name} waits for a group: under masks, --fraction draws groups of three or more")

    def conclude(self, unheard: Collection[str]) -> None:
        """The run is over, and its last evaluation lacks the `unheard`."""
        if never := sorted(self._misses.keys() - self._counted):
            self._warn(f"{', '.join(never):.300} counted in no round, so the model lacks that data")
        if unheard:
            self._warn(f"the last evaluation leaves out {', '.join(sorted(unheard)):.300}")
