"""The trees of the phases that no strategy places: the one client that seeds, and evaluations."""

from collections.abc import Callable, Mapping

from sdflmq_pso.coordinator.membership.participant import Participant
from sdflmq_pso.coordinator.membership.roster import Roster
from sdflmq_pso.placement import Tree

# Metrics are small, so their tree only has to keep any one party from hearing from a crowd.
METRICS_WIDTH = 32
# No hash begins with this. It marks the weights of a client that gives none.
_UNKNOWN = "/"


def metrics_tree(members: Mapping[str, Participant], names: list[str], trainers_only: list[str]) -> Tree:
    """Each site has one root. Of the others as many send straight to the coordinator as it should hear."""
    barred = set(trainers_only)
    groups: dict[str | None, list[str]] = {}
    for name in sorted(names, key=lambda n: (n in barred, members[n].slow_download)):
        groups.setdefault(members[name].site, []).append(name)
    parent: dict[str, str | None] = {}
    for site, group in groups.items():
        roots, willing = 1 if site else METRICS_WIDTH, sum(name not in barred for name in group)
        for index, name in enumerate(group):
            above = min((index - roots) // METRICS_WIDTH, willing - 1)
            parent[name] = group[above] if above >= 0 else None
    return Tree.forest(parent)


def choose_seeder(roster: Roster, names: list[str], warn: Callable[[str], None]) -> str:
    """The first by name of those whose weights most clients hold, so that a seed repeats a run."""
    groups: dict[str, list[str]] = {}
    for name in names:
        readiness = roster.members[name].readiness
        groups.setdefault((readiness and readiness.first_weights) or _UNKNOWN + name, []).append(name)
    key = max(groups, key=lambda key: len(groups[key]))
    chosen = groups[key]
    # They all hold the same, and the first that was ready is least likely to be on a slow link.
    seeder = next(name for name in roster.ready if name in chosen)
    others = [name for own, group in groups.items() if own != key and own[0] != _UNKNOWN for name in group]
    if others and key[0] != _UNKNOWN and not roster.in_trial:
        more = f" and {len(others) - 5} more" if len(others) > 5 else ""
        warn(
            f"the first weights come from {seeder}, and replace the different ones of "
            f"{', '.join(others[:5])}{more}; to start from a checkpoint, give it with --init"
        )
    return seeder
