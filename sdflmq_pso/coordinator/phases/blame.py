"""Who is at fault when an attempt misses its deadline."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from sdflmq_pso.coordinator.membership.participant import Participant
from sdflmq_pso.coordinator.phases.attempt import Attempt

# A link is known to be the slower of two if its download took this many times as long.
SLOWER = 4


@dataclass
class Blame:
    # Their own work or upload was too slow.
    late: list[str] = field(default_factory=list)
    # They could not take in their children's updates, but may well manage as trainers.
    overloaded: list[str] = field(default_factory=list)
    # Their downloads were as slow as those of an overloaded one, so they would do no better in its slot.
    as_slow: list[str] = field(default_factory=list)
    # Their upload was given the benefit of the doubt.
    doubted: list[str] = field(default_factory=list)


def find_blame(
    attempt: Attempt, members: Mapping[str, Participant], now: float, doubted: Collection[str]
) -> Blame:
    """Follow the heartbeats down from the roots. Those who are already `doubted` get no more benefit.

    `members` are those who have been heard lately, since an old heartbeat says nothing of the present.
    """
    tree, collector, blame = attempt.tree, attempt.collector, Blame()
    queue = [root for root in tree.roots if root in collector.waiting and not collector.keeps_waiting(root)]
    blame.late += [root for root in queue if root in attempt.notices]
    orphans: set[str] = set()
    for name in queue:
        if name in attempt.notices:
            continue
        member, children = members.get(name), tree.children[name]
        if not member or member.presence.role != attempt.id:
            # It is silent or has not even begun, so its children have had nobody to send to.
            blame.late.append(name)
            queue += children
            orphans.update(children)
            continue
        awaited = [c for c in children if c in member.presence.waiting and not attempt.delivered(c)]
        queue += awaited
        # An orphan that waits for nothing is ready, and only its notice was lost.
        if name in member.presence.waiting or not (awaited or name in orphans):
            blame.late.append(name)
        # One that became ready only just now was slow at its own work.
        half_time = (attempt.began + now) / 2
        ready = [child for child in awaited if child in attempt.notices]
        stuck = [child for child in ready if child in members and attempt.notices[child] <= half_time]
        blame.late += [child for child in ready if child not in stuck]
        if stuck and _overloaded(name, stuck, attempt, members, now) and set(stuck).isdisjoint(doubted):
            blame.overloaded.append(name)
            blame.doubted += stuck
            blame.as_slow += _as_slow(member, members)
        else:
            blame.late += stuck
    return blame


def _as_slow(parent: Participant, members: Mapping[str, Participant]) -> list[str]:
    downloads = {name: member.download for name, member in members.items() if member.download}
    least = max(1, SLOWER * min(downloads.values(), default=0), (parent.download or 0) / 2)
    return [name for name, seconds in downloads.items() if seconds > least]


def _overloaded(
    parent: str, stuck: list[str], attempt: Attempt, members: Mapping[str, Participant], now: float
) -> bool:
    """A transfer is as slow as the child's uplink or the parent's downlink. Downloads tell them apart."""
    own, children = members[parent].download or 0, attempt.tree.children[parent]
    if own * len(children) > (now - attempt.began) / 4:
        return True
    theirs = [members[child].download or 0 for child in stuck]
    slow_children = all(seconds > max(1, SLOWER * own) for seconds in theirs)
    return not slow_children and not any(attempt.delivered(child) for child in children)
