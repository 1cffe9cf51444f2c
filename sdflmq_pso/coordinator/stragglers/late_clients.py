"""Clients that still train for a round that has closed. They get no other role until they are done."""

import logging
from dataclasses import dataclass

from sdflmq_pso.aggregation.pipeline import Pipeline
from sdflmq_pso.aggregation.stand_in import StandIn
from sdflmq_pso.coordinator.broadcast.model_broadcast import ModelBroadcast
from sdflmq_pso.coordinator.phases.poll import Poll
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.coordinator.stragglers.stand_ins import StandIns
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.lifecycle import Trigger
from sdflmq_pso.protocol.messages import Fault, Message, Role, UpdateReady
from sdflmq_pso.protocol.timers import SWEEP_SECONDS
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.protocol.transfer.collector import Collector, Expected
from sdflmq_pso.protocol.transfer_messages import Chunk, Credit, Offer, contributors_hash

log = logging.getLogger(__name__)

# After this many heartbeats that show neither its role nor any work, a client has moved on.
IDLE_BEATS = 3


@dataclass
class _Work:
    role: Role
    began: float
    pipeline: Pipeline
    # The client may not even have its model yet.
    broadcast: ModelBroadcast
    collector: Collector | None
    ready_at: float | None = None
    idle: int = 0


class LateClients(Poll):
    """It runs beside the run's activities. With `stand_ins`, each client sends its update here, once."""

    def __init__(self, state: CoordinatorState, train_timeout: float, stand_ins: StandIns | None) -> None:
        super().__init__(state, lambda name: self._work[name].role, self._settles)
        # The longest that a late client has taken.
        self.longest = 0.0
        self._train_timeout, self._stand_ins = train_timeout, stand_ins
        self._work: dict[str, _Work] = {}

    def add(self, name: str, role: Role, began: float) -> None:
        state, member, collector = self._state, self._state.roster.members[name], None
        assert state.pipeline
        assert state.broadcast
        if self._stand_ins:
            id, schema = state.next_id(role.id.round), state.model.schema
            codec, effort = state.update_codec, state.packer.effort_of(state.update_codec)
            fields = {"config": role.config, "budget": role.budget, "codec": codec, "effort": effort}
            role = state.role(name, id, "train", late=True, **fields)
            collector = Collector(
                {name: contributors_hash([name])},
                Expected.of("train", schema, role.codec, role.chunk_bytes, state.pipeline),
                state.pipeline.rule.reducer(schema),
                session=state.config.session,
                reply_to=lambda name: member.topics.inbox(name, COORDINATOR),
            )
        self._work[name] = _Work(role, began, state.pipeline, state.broadcast, collector)
        self.ask([name])
        member.late_in = role.id.round
        member.apply(Trigger.ROUND_CLOSED)

    def release(self) -> None:
        """No update can count any more. Another role frees each client from its earlier model."""
        state = self._state
        for name, work in list(self._work.items()):
            self.longest = max(self.longest, state.now - work.began)
            self._end(name)
            if state.broadcast and name in state.roster.members:
                state.send(name, state.role(name, state.next_id(work.role.id.round), "sync", train_only=True))

    def lose(self, name: str, why: str) -> None:
        self._end(name)

    def remind(self, name: str, *, at_once: bool) -> None:
        if work := self._work.get(name):
            presence = self._state.roster.members[name].presence
            moved_on = (
                presence.role != work.role.id and name in work.broadcast.served and not presence.working
            )
            work.idle = work.idle + 1 if moved_on else 0
            if work.idle == IDLE_BEATS:
                self._end(name)
        super().remind(name, at_once=at_once)

    def review(self) -> None:
        state = self._state
        for name, work in list(self._work.items()):
            if state.now - work.began > self._train_timeout:
                state.roster.members[name].apply(Trigger.DEADLINE_MISSED)
                self._refuse(name, f"it was still at work after {self._train_timeout:g} s")
        super().review()
        unserved = (own.broadcast for name, own in self._work.items() if own.broadcast.sends_to(name))
        for broadcast in dict.fromkeys(own for own in unserved if own is not state.broadcast):
            # Those who had it have moved on, so at a site they can no longer pass it on.
            behind = {name for name, own in self._work.items() if own.broadcast is broadcast}
            for other in sorted(broadcast.receivers - behind):
                state.outbox += broadcast.drop(other, state.now)
            state.outbox += broadcast.tick(state.now)
            state.past(state.listened + max(broadcast.deadline - state.now, SWEEP_SECONDS))

    def _settles(self, name: str, message: Message) -> bool:
        state, work = self._state, self._work[name]
        match message:
            case Credit() if work.broadcast is not state.broadcast:
                state.outbox += work.broadcast.credit(name, message, state.now)
            case UpdateReady(id=work.role.id):
                work.ready_at = work.ready_at or state.now
                self.longest = max(self.longest, work.ready_at - work.began)
                if not work.collector:
                    self._end(name)
            case Fault(id=work.role.id):
                self._refuse(name, message.reason)
            case Offer(id=work.role.id) | Chunk() if work.collector:
                try:
                    state.outbox += work.collector.receive(name, message)
                    if not work.collector.waiting:
                        self._keep(name, work, work.collector)
                except InputError as error:
                    self._refuse(name, str(error))
        return name not in self._work

    def _keep(self, name: str, work: _Work, collector: Collector) -> None:
        state, update = self._state, collector.total()
        member, size = state.roster.members[name], collector.receivers[name].bytes
        member.upload = state.now - (work.ready_at or state.now)
        state.traffic.count(name, "up", size)
        if member.site:
            state.traffic.count_site(member.site, size)
        if why := state.diverged(update).get(name):
            raise InputError(why)
        state.committed[name] = work.role.id.sequence
        if update.weights and self._stand_ins:
            self._stand_ins.keep(
                name, StandIn.of(work.pipeline.decode(update), work.pipeline.model, work.role.id.round)
            )
        self._end(name)

    def _refuse(self, name: str, why: str) -> None:
        round = self._work[name].role.id.round
        log.warning("the late update of %s for round %d is left out: %s", name, round, why)
        self._end(name)

    def _end(self, name: str) -> None:
        self.waiting.pop(name, None)
        if self._work.pop(name, None) and (member := self._state.roster.members.get(name)) and member.late:
            member.apply(Trigger.RELEASED)
