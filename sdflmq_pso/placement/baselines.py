"""The strategies that learn nothing."""

from collections.abc import Mapping

from sdflmq_pso.errors import InputError
from sdflmq_pso.placement.strategy import Context, Roots, Strategy
from sdflmq_pso.placement.tree import Shape, Tree


class Random(Strategy):
    """New aggregators every round, by lot."""

    def propose(self, context: Context) -> Tree:
        return context.fill(context.eligible[i] for i in context.rng.permutation(len(context.eligible)))


class RoundRobin(Strategy):
    """Each client holds each slot in turn."""

    def propose(self, context: Context) -> Tree:
        first = context.round % len(context.eligible)
        return context.fill(context.eligible[first:] + context.eligible[:first])


class Fixed(Strategy):
    """The user's tree, as {child: parent}. Absent clients are cut out, and unlisted ones train."""

    def __init__(self, tree: Mapping[str, str | None]) -> None:
        if not isinstance(tree, Mapping) or not all(
            isinstance(child, str) and isinstance(above, str | None) for child, above in tree.items()
        ):
            raise InputError(f"a fixed tree must map each child's name to its parent's, got {tree!r:.80}")
        parent: dict[str, str | None] = {above: None for above in tree.values() if above}
        parent.update((child, above or None) for child, above in tree.items())
        self._tree = Tree.forest(parent)
        self._draws_buckets = len(self._tree.roots) == 1

    def _set_up(self, shape: Shape | None, rounds: int, seed: int, roots: Roots) -> None:
        found = self._tree.roots
        if roots != "auto" and len(found) > roots:
            allowed = "exactly one root" if roots == 1 else f"at most {roots} roots"
            raise InputError(
                f"a fixed tree needs {allowed}, found {', '.join(map(repr, found[:5]))}: "
                f"set roots to {len(found)} if that is meant"
            )
        super()._set_up(None, rounds, seed, roots)

    def propose(self, context: Context) -> Tree:
        listed = self._tree.parent.keys()
        if listed.isdisjoint(context.names):
            return Tree.layered([*context.eligible, *sorted({*context.names} - {*context.eligible})], (1,))
        present = self._tree.without(listed - context.names)
        # A site has one root, whatever the user's tree gives it.
        present = Tree.forest(present.parent | dict.fromkeys(present.roots[context.roots :], present.root))
        return present.joined_by(name for name in context.names if name not in listed)
