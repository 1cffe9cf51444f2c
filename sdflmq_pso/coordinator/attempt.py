"""One attempt at a phase: its tree, its roles, and what the coordinator has heard of it."""

from collections.abc import Callable
from typing import Any

from sdflmq_pso.aggregation.base import Reducer
from sdflmq_pso.aggregation.bounds import Bounds
from sdflmq_pso.aggregation.registry import AGGREGATIONS
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.placement import Tree
from sdflmq_pso.protocol.collector import MAX_OPEN_TRANSFERS, Collector, Expected
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.messages import Phase, Role, contributors_hash
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.protocol.window import unasked_chunks
from sdflmq_pso.tensors.codecs import exact, room_for

# The coordinator's link is the wide one. Each of its senders is held to its own link by its window.
MAX_OPEN_ROOTS = 4 * MAX_OPEN_TRANSFERS

# Gives the further fields of a client's role.
Extras = Callable[[str], dict[str, Any]]


class Attempt:
    def __init__(
        self,
        state: CoordinatorState,
        id: MessageId,
        phase: Phase,
        tree: Tree,
        extras: Extras,
        masked: Reducer | None = None,
    ) -> None:
        session, roster = state.session, state.roster
        assert roster.schema
        self.id, self.tree, self.began = id, tree, state.now
        # When each client's sum was whole, and when its parent had that.
        self.notices: dict[str, float] = {}
        self.arrivals: dict[str, float] = {}
        self.bytes: dict[str, int] = {}
        self._state = state
        self._sent: dict[str, float] = {}
        members, hashes = roster.members, _hashes(tree)
        self.sites = {name: site for name in tree.order if (site := members[name].site)}
        topics = {root: members[root].topics for root in tree.roots}
        codec = session.codec if phase == "train" else exact(session.codec)
        schema = roster.ready[tree.root] if phase == "seed" else roster.schema
        by_client, bounds = phase in ("validation", "test"), state.bounds if phase == "train" else Bounds()
        expected = Expected(
            schema, codec, state.chunk_bytes, state.finite_check, state.model, by_client, bounds
        )
        if masked:
            expected = Expected(schema := masked.weights.schema, codec, state.chunk_bytes)
        self.collector = Collector(
            {root: hashes[root] for root in tree.roots},
            expected,
            masked or AGGREGATIONS[session.aggregation].reducer(schema),
            incarnation=session.incarnation,
            reply_to=lambda name: topics[name].inbox(name, COORDINATOR),
            max_open=MAX_OPEN_ROOTS,
        )
        slots: dict[str | None, int] = {name: slot for slot, name in enumerate(tree.aggregators)}
        size = max(1, min(state.chunk_bytes, room_for(schema, codec)))
        self.roles: dict[str, Role] = {}
        for name, parent in tree.parent.items():
            streaming = parent is None or members[parent].streaming
            self.roles[name] = Role(
                to=members[name].presence.incarnation,
                id=id,
                phase=phase,
                model=state.broadcast.id.sequence if state.broadcast else None,
                parent=parent,
                slot=slots.get(parent),
                children={child: hashes[child] for child in tree.children[name]},
                codec=codec,
                chunk_bytes=state.chunk_bytes,
                streaming=streaming,
                credit=unasked_chunks(size, len(tree.children[parent] if parent else tree.roots)) * streaming,
                alone=members[name].alone,
                **extras(name),
            )

    def start(self) -> None:
        self._state.catch_up(self.tree.order)
        for name in self.tree.order:
            self._send(name)

    def remind(self, name: str, *, at_once: bool) -> None:
        """A heartbeat has come. If it does not show this attempt's role, the role may have been lost."""
        state = self._state
        if name not in self.roles or state.roster.members[name].presence.role == self.id:
            return
        if at_once or state.now - self._sent[name] > state.session.heartbeat / 2:
            self._send(name)

    def delivered(self, name: str) -> bool:
        """Whether this client's sum is in its parent's, so that the attempt no longer needs it."""
        return name in self.arrivals or self.tree.parent[name] in self.notices

    def _send(self, name: str) -> None:
        member = self._state.roster.members[name]
        self._sent[name] = self._state.now
        member.busy, member.last_role = name not in self.notices, self.id
        self._state.outbox.append(Publish(member.topics.role(name), self.roles[name]))


def _hashes(tree: Tree) -> dict[str, str]:
    below: dict[str, list[str]] = {}
    hashes = {}
    for name in reversed(tree.order):
        below[name] = [name, *(client for child in tree.children[name] for client in below.pop(child))]
        hashes[name] = contributors_hash(below[name])
    return hashes
