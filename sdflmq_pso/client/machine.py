"""A client's life in a federation: joining, heartbeats, jobs and the end."""

import logging
from typing import Any

from sdflmq_pso.client.commands import Command, Done, Prepared
from sdflmq_pso.client.job_session import JobSession
from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.protocol.events import (
    TICK_SECONDS,
    Connected,
    Disconnected,
    End,
    Publish,
    Quit,
    Reader,
    Received,
    Tick,
)
from sdflmq_pso.protocol.messages import (
    Challenge,
    Chunk,
    Credit,
    Ending,
    JobAssignment,
    Message,
    Offer,
    Presence,
    Refusal,
    Role,
    Status,
)
from sdflmq_pso.protocol.topics import COORDINATOR, Topics, check_name

log = logging.getLogger(__name__)

Event = Connected | Disconnected | Tick | Received | Quit | Done
Effect = Publish | Command | End

DEFAULT_PATIENCE = 600.0


class Client:
    """`patience` is how long it waits for a coordinator, at the start or after losing one."""

    def __init__(
        self,
        name: str,
        topics: Topics,
        incarnation: str,
        *,
        aggregates: bool = True,
        patience: float = DEFAULT_PATIENCE,
    ) -> None:
        if not patience > 0:
            raise InputError(f"patience must be a positive number of seconds, got {patience!r}")
        self.name = check_name(name)
        self.subscriptions = topics.of_client(name)
        self.echo = topics.inbox(name, name)
        self.will = Publish(topics.member(name), Presence(state="gone", incarnation=incarnation))
        self._topics, self._incarnation = topics, incarnation
        self._aggregates, self._patience = aggregates, patience
        self._reader = Reader()
        self._session: JobSession | None = None
        # The engagement whose order is being carried out. It may since have been replaced.
        self._busy: JobSession | None = None
        self._following: tuple[str, int] | None = None
        self._heard: float | None = None
        self._heartbeat, self._next_beat = 1.0, 0.0
        self._online = self._ended = False

    @property
    def tick_seconds(self) -> float:
        """Waking no more than it must spares a battery, and a host of many clients."""
        return max(TICK_SECONDS, self._heartbeat / 4)

    def handle(self, event: Event, now: float) -> list[Effect]:
        if self._ended:
            return []
        if self._heard is None:
            self._heard = now
        effects = self._react(event, now)
        if not (self._ended or self._busy) and self._session and (order := self._session.next_command()):
            self._busy = self._session
            effects.append(order)
        return effects

    def _react(self, event: Event, now: float) -> list[Effect]:
        match event:
            case Received():
                message = self._reader.read(event)
                return self._receive(self._topics.origin(event.topic)[1], message, now) if message else []
            case Connected():
                self._online = True
                return self._beat(now)
            case Disconnected():
                self._online = False
                return []
            case Tick():
                return self._tick(now)
            case Quit(error):
                return self._end("failed" if error else "stopped", error)
            case _:
                return self._done(event, now)

    def _done(self, result: Done, now: float) -> list[Effect]:
        session, self._busy = self._busy, None
        if not session or session is not self._session:
            return []
        effects: list[Effect] = [*session.done(result, now)]
        if isinstance(result, Prepared):
            effects += self._beat(now, readiness=session.readiness)
        return effects

    def _receive(self, sender: str, message: Message, now: float) -> list[Effect]:
        session = self._session
        if isinstance(message, Offer | Chunk | Credit):
            return [*session.receive(sender, message, now)] if session else []
        if sender != COORDINATOR:
            return []
        match message:
            case Status():
                return self._follow(message, now)
            case JobAssignment(to=self._incarnation):
                return self._take_brief(message, now)
            case Role(to=self._incarnation) if session:
                return [*session.take_role(message, now)]
            case Challenge(to=self._incarnation):
                return self._beat(now, rival=message.rival)
            case Refusal(to=self._incarnation):
                return self._end("failed", InputError(f"client {self.name!r} was refused: {message.reason}"))
        return []

    def _outdated(self, run: str, epoch: int) -> bool:
        return bool(self._following and run == self._following[0] and epoch < self._following[1])

    def _follow(self, status: Status, now: float) -> list[Effect]:
        if self._outdated(status.run, status.epoch):
            return []
        if status.state == "waiting" or status.state == "running":
            self._heard = now
            known, self._following = self._following, (status.run, status.epoch)
            return self._beat(now) if known != self._following else []
        # The end of some earlier run is still retained when the next one's clients start.
        if not self._following or status.run != self._following[0]:
            return []
        if status.state == "gone":
            log.warning("%s: the coordinator is gone; waiting %g s for it", self.name, self._patience)
            return []
        if status.state == "failed":
            return self._end("failed", RunError(f"the run failed: {status.reason}"))
        session = self._session
        if status.state == "finished" and not (session and session.model_round == status.round):
            log.warning("%s: the run finished before its last model arrived here", self.name)
        load = session.pending_load() if session else None
        return [*([load] if load else []), *self._end(status.state, None)]

    def _take_brief(self, brief: JobAssignment, now: float) -> list[Effect]:
        job, old = brief.job, self._session
        if self._outdated(job.run, job.epoch):
            return []
        self._following, self._heard, self._heartbeat = (job.run, job.epoch), now, brief.heartbeat
        self._next_beat = min(self._next_beat, now + self._heartbeat)
        if old and (old.job.run, old.job.epoch) == self._following and job.number <= old.job.number:
            return self._beat(now, readiness=old.readiness) if old.readiness else []
        self._session = JobSession(self.name, self._incarnation, self._topics, job)
        return []

    def _tick(self, now: float) -> list[Effect]:
        if self._heard is not None and now - self._heard > self._patience:
            missed = f"coordinator of {self._topics.federation!r}" if self._online else "broker"
            return self._end("failed", RunError(f"no {missed} for {self._patience:g} s"))
        node = self._session.node if self._session else None
        effects: list[Effect] = [*node.tick(now)] if node else []
        if now >= self._next_beat:
            effects += [*self._beat(now), *(node.complaint() if node else ())]
        return effects

    def _beat(self, now: float, **extras: Any) -> list[Effect]:
        self._next_beat = now + self._heartbeat
        node = self._session.node if self._session else None
        presence = Presence(
            incarnation=self._incarnation,
            aggregates=self._aggregates,
            role=node.role.id if node else None,
            phase=node.role.phase if node else None,
            parent=node.role.parent if node else None,
            working=self._busy is not None,
            waiting=node.waiting if node else (),
            **extras,
        )
        return [Publish(self.will.topic, presence)]

    def _end(self, status: Ending, error: Error | None) -> list[Effect]:
        self._ended, self._session = True, None
        farewell = Presence(state="left", incarnation=self._incarnation, reason=str(error or ""))
        return [Publish(self.will.topic, farewell), End(status, error)]
