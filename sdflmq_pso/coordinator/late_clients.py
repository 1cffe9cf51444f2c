"""Clients that still train for a round that has closed. They get no other role until they are done."""

import logging
from dataclasses import dataclass

from sdflmq_pso.aggregation.mean import RunningMean
from sdflmq_pso.aggregation.stand_in import StandIn
from sdflmq_pso.coordinator.activities import Activity
from sdflmq_pso.coordinator.broadcast import ModelBroadcast
from sdflmq_pso.coordinator.lone_roles import lone_role, send_role
from sdflmq_pso.coordinator.stand_ins import StandIns
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.collector import Collector, Expected
from sdflmq_pso.protocol.messages import (
    HOLD,
    Chunk,
    Complaint,
    Credit,
    Message,
    Notice,
    Offer,
    Role,
    contributors_hash,
)
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.tensors.weights import Weights

log = logging.getLogger(__name__)

# After this many heartbeats that show neither its role nor any work, a client has moved on.
IDLE_BEATS = 3


@dataclass
class _Work:
    role: Role
    began: float
    model: Weights
    # The client may not even have its model yet.
    broadcast: ModelBroadcast
    collector: Collector | None
    noticed: float | None = None
    idle: int = 0


class LateClients(Activity):
    """It runs beside the plan's activities. With `stand_ins`, each client sends its update here, once."""

    def __init__(self, state: CoordinatorState, train_timeout: float, stand_ins: StandIns | None) -> None:
        # The longest that a late client has taken.
        self.longest = 0.0
        self._state, self._train_timeout, self._stand_ins = state, train_timeout, stand_ins
        self._work: dict[str, _Work] = {}

    def add(self, name: str, role: Role, began: float) -> None:
        state, member = self._state, self._state.roster.members[name]
        assert state.model
        assert state.broadcast
        member.late_in = role.id.round
        if HOLD not in member.presence.features:
            member.lagging = True
            return
        collector = None
        if self._stand_ins:
            id = state.next_id(role.id.round, 0)
            role = lone_role(state, name, id, "train", late=True, config=role.config, budget=role.budget)
            expected = Expected(
                state.model.schema,
                role.codec,
                role.chunk_bytes,
                state.finite_check,
                state.model,
                bounds=state.bounds,
            )
            collector = Collector(
                {name: contributors_hash([name])},
                expected,
                RunningMean(expected.schema),
                incarnation=state.session.incarnation,
                reply_to=lambda name: member.topics.inbox(name, COORDINATOR),
            )
            send_role(state, name, role)
        self._work[name] = _Work(role, began, state.model, state.broadcast, collector)
        member.late = True

    def dismiss(self) -> None:
        """No update can count any more. Another role frees each client from its earlier model."""
        state = self._state
        for name, work in list(self._work.items()):
            self.longest = max(self.longest, state.now - work.began)
            if state.broadcast and name in state.roster.members:
                id = state.next_id(work.role.id.round, 0)
                send_role(state, name, lone_role(state, name, id, "sync", hold=True))
            self._end(name)

    def receive(self, sender: str, message: Message) -> None:
        if not (work := self._work.get(sender)):
            return
        state, id = self._state, work.role.id
        match message:
            case Credit() if work.broadcast is not state.broadcast:
                state.outbox += work.broadcast.credit(sender, message, state.now)
            case Notice() if message.id == id:
                work.noticed = work.noticed or state.now
                self.longest = max(self.longest, work.noticed - work.began)
                if not work.collector:
                    self._end(sender)
            case Complaint() if message.id == id:
                self._refuse(sender, message.reason)
            case Offer() if message.id == id:
                self._take(sender, work, message)
            case Chunk() if message.header.id == id:
                self._take(sender, work, message)

    def lose(self, name: str, why: str) -> None:
        if name in self._work:
            self._end(name)

    def remind(self, name: str, *, at_once: bool) -> None:
        if not (work := self._work.get(name)):
            return
        presence = self._state.roster.members[name].presence
        if presence.role == work.role.id:
            work.idle = 0
            return
        work.idle += name in work.broadcast.served and not presence.working
        if work.idle < IDLE_BEATS:
            send_role(self._state, name, work.role)
        else:
            self._end(name)

    def review(self) -> None:
        state = self._state
        for name, work in list(self._work.items()):
            if state.now - work.began > self._train_timeout:
                self._refuse(name, f"it was still at work after {self._train_timeout:g} s")
                state.roster.members[name].lagging = True
        earlier: list[ModelBroadcast] = []
        for name, work in self._work.items():
            if work.broadcast is not state.broadcast and name not in work.broadcast.served:
                earlier.append(work.broadcast)
        for broadcast in dict.fromkeys(earlier):
            # Those who had it have moved on, so at a site they can no longer pass it on.
            for other in sorted(
                broadcast.receivers - {n for n, own in self._work.items() if own.broadcast is broadcast}
            ):
                state.outbox += broadcast.drop(other, state.now)
            state.outbox += broadcast.tick(state.now)

    def _take(self, name: str, work: _Work, message: Offer | Chunk) -> None:
        state, collector = self._state, work.collector
        if not (collector and self._stand_ins):
            return
        try:
            state.outbox += collector.receive(name, message)
        except InputError as error:
            self._refuse(name, str(error))
            return
        if collector.waiting:
            return
        member, size = state.roster.members[name], collector.receivers[name].bytes
        member.upload = state.now - (work.noticed or state.now)
        state.traffic.count(name, "up", size)
        if member.site:
            state.traffic.count_site(member.site, size)
        if (update := collector.total()).weights:
            self._stand_ins.keep(name, StandIn.of(update, work.model, work.role.id.round))
        self._end(name)

    def _refuse(self, name: str, why: str) -> None:
        log.warning(
            "the late update of %s for round %d is left out: %s", name, self._work[name].role.id.round, why
        )
        self._end(name)

    def _end(self, name: str) -> None:
        del self._work[name]
        if member := self._state.roster.members.get(name):
            member.late = False
