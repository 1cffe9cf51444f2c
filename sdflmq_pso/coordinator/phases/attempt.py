"""One attempt at a phase: its tree, its roles, and what the coordinator has heard of it."""

from collections.abc import Callable
from typing import Any

from sdflmq_pso.aggregation.base import Reducer
from sdflmq_pso.aggregation.registry import AGGREGATIONS
from sdflmq_pso.aggregation.robust.base import Combiner
from sdflmq_pso.aggregation.robust.rules import bad_clients, rule_of
from sdflmq_pso.coordinator.phases.poll import Poll
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.placement import Tree
from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.lifecycle import Trigger
from sdflmq_pso.protocol.messages import Message, Phase, Role, UpdateReady
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.protocol.transfer.collector import MAX_OPEN_TRANSFERS, Collector, Expected
from sdflmq_pso.protocol.transfer.separate import SeparateCollector
from sdflmq_pso.protocol.transfer.window import unasked_chunks
from sdflmq_pso.protocol.transfer_messages import contributors_hash
from sdflmq_pso.tensors.codecs import LOSSY, exact, room_for
from sdflmq_pso.tensors.compact.first_model import seed_effort

# The coordinator's link is the wide one. Each of its senders is held to its own link by its window.
MAX_OPEN_ROOTS = 4 * MAX_OPEN_TRANSFERS


class Attempt:
    """`fields` gives the further fields of a client's role. `masked` is the reducer of a masked sum."""

    def __init__(
        self,
        state: CoordinatorState,
        id: MessageId,
        phase: Phase,
        tree: Tree,
        fields: Callable[[str], dict[str, Any]],
        masked: Reducer | None = None,
    ) -> None:
        roster, members, hashes = state.roster, state.roster.members, _hashes(tree)
        assert roster.schema
        self.id, self.tree, self.began = id, tree, state.now
        # When each client's sum was whole, and when its parent had that.
        self.notices: dict[str, float] = {}
        self.arrivals: dict[str, float] = {}
        self.bytes: dict[str, int] = {}
        self.sites = {name: site for name in tree.order if (site := members[name].site)}
        self._state = state
        topics = {root: members[root].topics for root in tree.roots}
        codec = state.update_codec if phase == "train" else exact(state.codec)
        seeding = None
        if phase == "seed" and state.codec == "compact":
            seeding = seed_effort(roster.schema, shared=state.most_hold(members[tree.root].holds))
            codec = state.codec if seeding else codec
        if masked:
            expected = Expected(masked.weights.schema, codec, state.chunk_bytes)
        else:
            schema = roster.ready[tree.root] if phase == "seed" else roster.schema
            expected = Expected.of(phase, schema, codec, state.chunk_bytes, state.pipeline)
        senders = {root: hashes[root] for root in tree.roots}
        ends: dict[str, Any] = {
            "session": state.config.session,
            "reply_to": lambda name: topics[name].inbox(name, COORDINATOR),
            "max_open": MAX_OPEN_ROOTS,
        }
        # Under a robust rule this gets the roots' updates, which are then not added up.
        self.combiner = _combiner(state, tree) if phase == "train" and state.settings.robust else None
        if self.combiner:
            self.collector: Collector = SeparateCollector(senders, expected, self.combiner, **ends)
        else:
            reducer = masked or AGGREGATIONS[state.job.aggregation].reducer(expected.schema)
            self.collector = Collector(senders, expected, reducer, **ends)
        slots: dict[str | None, int] = {name: slot for slot, name in enumerate(tree.aggregators)}
        size = max(1, min(state.chunk_bytes, room_for(expected.schema, codec)))
        examples = sum(state.examples.get(name, 0) for name in tree.order)

        def role(name: str) -> Role:
            parent = tree.parent[name]
            return state.role(
                name,
                id,
                phase,
                parent=parent,
                slot=slots.get(parent),
                children={child: hashes[child] for child in tree.children[name]},
                codec=codec,
                round_examples=examples if codec in LOSSY and state.examples else None,
                effort=seeding or state.packer.effort_of(codec, only_root=list(tree.roots) == [name]),
                credit=unasked_chunks(size, len(tree.children[parent] if parent else tree.roots)),
                **fields(name),
            )

        notices = self.notices

        # It must not refer to `self`: a cycle would keep an abandoned sum in memory.
        def answers(name: str, message: Message) -> bool:
            if ready := isinstance(message, UpdateReady) and message.id == id and not message.about:
                notices[name] = state.now
                members[name].apply(Trigger.WORK_DONE)
            return ready

        self.poll = Poll(state, role, answers)

    def delivered(self, name: str) -> bool:
        """Whether this client's sum is in its parent's, so that the attempt no longer needs it."""
        return name in self.arrivals or self.tree.parent[name] in self.notices

    def arrived(self, name: str, size: int) -> None:
        self.arrivals.setdefault(name, self._state.now)
        self.bytes.setdefault(name, size)


def _combiner(state: CoordinatorState, tree: Tree) -> Combiner:
    assert state.pipeline
    bad = bad_clients(state.settings.bad_share, len(tree.order))
    return rule_of(state.settings.aggregate)(state.pipeline.origin, tree.roots, bad)


def _hashes(tree: Tree) -> dict[str, str]:
    below: dict[str, list[str]] = {}
    hashes = {}
    for name in reversed(tree.order):
        below[name] = [name, *(client for child in tree.children[name] for client in below.pop(child))]
        hashes[name] = contributors_hash(below[name])
    return hashes
