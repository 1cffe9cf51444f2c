"""What a phase asks of whom."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sdflmq_pso.coordinator.phases.groups import Groups
from sdflmq_pso.placement import Tree
from sdflmq_pso.protocol.messages import Phase

# Gives a tree of the first names, or of some of them, in which the second names do not aggregate.
Place = Callable[[list[str], list[str]], Tree]


@dataclass(frozen=True)
class Request:
    phase: Phase
    round: int
    names: Sequence[str]
    quorum: int
    place: Place
    # The order in which other clients replace those who drop out. With `only`, nobody does.
    reserve: Sequence[str] = ()
    only: bool = False
    groups: Groups = field(default_factory=Groups)
    # Further fields of every role.
    fields: Mapping[str, Any] = field(default_factory=dict)
    # A `patient` phase waits for slow clients too, since there is no later chance to hear them.
    patient: bool = False
    # An `optional` phase that loses its quorum has an empty sum, and does not fail the run.
    optional: bool = False
    # The clients that can have no part in this phase any more, and what has gone wrong with whom so far.
    barred: Collection[str] = ()
    failed: Mapping[str, str] = field(default_factory=dict)
