"""A client's life in a federation: joining, heartbeats, jobs and the end."""

import logging
from collections.abc import Collection
from typing import Any

from sdflmq_pso.aggregation.registry import AGGREGATIONS
from sdflmq_pso.client import keyring
from sdflmq_pso.client.commands import Command, Done, Prepared
from sdflmq_pso.client.job_session import JobSession
from sdflmq_pso.client.readiness import readiness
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
    Subscribe,
    Tick,
)
from sdflmq_pso.protocol.lifecycle import ClientStage, Trigger
from sdflmq_pso.protocol.masking import Neighbours, Opening
from sdflmq_pso.protocol.messages import (
    FEATURES,
    SITES,
    STREAMING,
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
from sdflmq_pso.protocol.window import Window

log = logging.getLogger(__name__)

Event = Connected | Disconnected | Tick | Received | Quit | Done
Effect = Publish | Subscribe | Command | End

DEFAULT_PATIENCE = 600.0
BEHIND_BEATS = 3


class Client:
    """`patience` is how long it waits for a coordinator, at the start or after losing one.

    It refuses a job that does not need all that it does `require`. `features` are those of its driver.
    """

    def __init__(
        self,
        name: str,
        topics: Topics,
        incarnation: str,
        *,
        aggregates: bool = True,
        patience: float = DEFAULT_PATIENCE,
        require: Collection[str] = (),
        features: Collection[str] = (),
    ) -> None:
        if not (isinstance(patience, int | float) and patience > 0):
            raise InputError(f"patience must be a positive number of seconds, got {patience!r}")
        self.name = check_name(name)
        self.stage = ClientStage.JOINING
        self.subscriptions = topics.of_client(name)
        self.optional_subscriptions: list[str] = []
        self.echo = topics.inbox(name, name)
        self.will = Publish(topics.member(name), Presence(state="gone", incarnation=incarnation))
        self._topics, self._site, self._incarnation = topics, topics.site, incarnation
        self._aggregates, self._patience = aggregates, patience
        self._features = (*FEATURES, *AGGREGATIONS, *keyring.FEATURES, *features)
        self._keyring = keyring.Keyring(name, incarnation)
        self._require = set(require)
        self._reader, self._window = Reader(), Window()
        self._session: JobSession | None = None
        # The session whose command is being carried out. It may since have been replaced.
        self._busy: JobSession | None = None
        self._following: tuple[str, int] | None = None
        self._heard: float | None = None
        self._heartbeat, self._next_beat = 1.0, 0.0
        self._status_at, self._last_beat = 0.0, ("", 0)
        self._online = False

    @property
    def tick_seconds(self) -> float:
        """Waking no more than it must spares a battery, and a host of many clients."""
        return max(TICK_SECONDS, self._heartbeat / 4)

    def handle(self, event: Event, now: float) -> list[Effect]:
        if self.stage is ClientStage.ENDED:
            return []
        if self._heard is None:
            self._heard = now
        effects, session = self._react(event, now), self._session
        if self.stage is ClientStage.LEAVING and not (session and session.owes_update):
            effects += self._end("stopped", None)
        if (
            self.stage is ClientStage.WORKING
            and session
            and not self._busy
            and (command := session.next_command())
        ):
            self._busy = session
            effects.append(command)
        return effects

    def _react(self, event: Event, now: float) -> list[Effect]:
        match event:
            case Received():
                message = self._reader.read(event)
                return self._receive(self._topics.origin(event.topic)[1], message, now) if message else []
            case Connected():
                self._online = True
                return [*self._beat(now), *(self._session.resume() if self._session else ())]
            case Disconnected():
                self._online = False
                return []
            case Tick():
                return self._tick(now)
            case Quit(None, finish=True) if self._session:
                self.stage = self.stage.after(Trigger.ASKED_TO_FINISH)
                return []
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
            effects += self._beat(now, readiness=readiness(result, session.assignment))
        return effects

    def _receive(self, sender: str, message: Message, now: float) -> list[Effect]:
        session = self._session
        if isinstance(message, Offer | Chunk | Credit):
            effects: list[Effect] = [*session.receive(sender, message, now)] if session else []
            if session and sender == COORDINATOR and isinstance(message, Chunk):
                self._heard = now
                effects += self._listen(shared=False) if self._behind(session, now) else []
            return effects
        if sender != COORDINATOR:
            return []
        match message:
            case Status():
                return self._follow(message, now)
            case JobAssignment(to=self._incarnation):
                return self._take_job(message, now)
            case Role(to=self._incarnation) if session:
                sent = session.take_role(message, now)
                return [*sent, *self._listen(shared=not (session.role and session.role.alone))]
            case Neighbours(to=self._incarnation) | Opening(to=self._incarnation):
                return [Publish(self._topics.inbox(COORDINATOR, self.name), self._keyring.answer(message))]
            case Challenge(to=self._incarnation):
                return self._beat(now, rival=message.rival)
            case Refusal(to=self._incarnation):
                return self._end("failed", InputError(f"client {self.name!r} was refused: {message.reason}"))
        return []

    def _behind(self, session: JobSession, now: float) -> bool:
        """Chunks come but no status does, so a long queue has formed at the broker. No more may join it."""
        paced = self._topics.site or STREAMING not in session.assignment.features
        return not paced and now - self._status_at > BEHIND_BEATS * self._heartbeat

    def _listen(self, shared: bool = True) -> list[Effect]:
        """Hear this client's topics, with or without the one on which all get the global model."""
        wanted = [
            topic for topic in self._topics.of_client(self.name) if shared or topic != self._topics.model
        ]
        before, self.subscriptions = self.subscriptions, wanted
        dropped = [Subscribe(topic, wanted=False) for topic in before if topic not in [*wanted, self._echoes]]
        return [*dropped, *(Subscribe(topic) for topic in wanted if topic not in before)]

    @property
    def _echoes(self) -> str:
        """The subscription by which a new connection hears its own echo."""
        return self._topics.at(self._site).inbox(self.name, "+")

    def _outdated(self, run: str, epoch: int) -> bool:
        return bool(self._following and run == self._following[0] and epoch < self._following[1])

    def _follow(self, status: Status, now: float) -> list[Effect]:
        if self._outdated(status.run, status.epoch):
            return []
        if status.state == "waiting" or status.state == "running":
            # The broker repeats the retained status at each reconnect, even if its sender is long dead.
            if (beat := (status.incarnation, status.beat)) != self._last_beat:
                self._heard = now
            self._status_at, self._last_beat = now, beat
            known, self._following = self._following, (status.run, status.epoch)
            if known == self._following:
                return []
            # A coordinator that knows no sites is reached on the plain topics.
            self._topics = self._topics.at(self._site if SITES in status.features else None)
            return [*self._listen(), *self._beat(now)]
        # The end of some earlier run is still retained when the next one's clients start.
        if not self._following or status.run != self._following[0]:
            return []
        if status.state == "gone":
            log.warning("%s: the coordinator is gone; waiting %g s for it", self.name, self._patience)
            return self._end("stopped", None) if self.stage is ClientStage.LEAVING else []
        if status.state == "failed":
            return self._end("failed", RunError(f"the run failed: {status.reason}"))
        session = self._session
        if status.state == "finished" and not (
            session and session.model and session.model.round == status.round
        ):
            log.warning("%s: the run finished before its last model arrived here", self.name)
        load = session.pending_load() if session else None
        return [*([load] if load else []), *self._end(status.state, None)]

    def _take_job(self, assignment: JobAssignment, now: float) -> list[Effect]:
        job, old = assignment.job, self._session
        if self._outdated(job.run, job.epoch):
            return []
        if lacking := sorted({*job.needs, job.aggregation}.difference(self._features)):
            return self._end(
                "failed", InputError(f"the job needs {lacking[0]!r}, which client {self.name!r} lacks")
            )
        if absent := sorted(self._require.difference(job.needs)):
            refusal = f"client {self.name!r} requires {absent[0]}, but the job runs without --{absent[0]}"
            return self._end("failed", InputError(refusal))
        self._following, self._heard, self._heartbeat = (job.run, job.epoch), now, assignment.heartbeat
        self._next_beat, self._status_at = min(self._next_beat, now + self._heartbeat), now
        if old and (old.job.run, old.job.epoch) == self._following and job.number <= old.job.number:
            asked = assignment if job.number == old.job.number else old.assignment
            return self._beat(now, readiness=readiness(old.prepared, asked)) if old.prepared else []
        self._session = JobSession(
            self.name,
            self._incarnation,
            self._topics,
            assignment,
            self._window,
            self._keyring,
            old.undo if old else None,
        )
        self.stage = self.stage.after(Trigger.JOB_ASSIGNED)
        return []

    def _tick(self, now: float) -> list[Effect]:
        if self._heard is not None and now - self._heard > self._patience:
            missed = f"coordinator of {self._topics.federation!r}" if self._online else "broker"
            return self._end("failed", RunError(f"no {missed} for {self._patience:g} s"))
        node = self._session.node if self._session else None
        effects: list[Effect] = [*node.tick(now)] if node else []
        if now >= self._next_beat:
            # The broker's acknowledgements may be queued behind a download, and would hold these up.
            effects += [*self._beat(now, qos=0 if self._session else 1), *(node.repeats() if node else ())]
        return effects

    def _beat(self, now: float, qos: int = 1, **extras: Any) -> list[Effect]:
        self._next_beat = now + self._heartbeat
        node = self._session.node if self._session else None
        presence = Presence(
            incarnation=self._incarnation,
            aggregates=self._aggregates,
            features=self._features,
            role=node.role.id if node else None,
            phase=node.role.phase if node else None,
            parent=node.role.parent if node else None,
            working=self._busy is not None,
            waiting=node.waiting if node else (),
            **extras,
        )
        return [Publish(self._topics.member(self.name), presence, qos=qos)]

    def _end(self, status: Ending, error: Error | None) -> list[Effect]:
        self.stage, self._session = self.stage.after(Trigger.GONE), None
        farewell = Presence(state="left", incarnation=self._incarnation, reason=str(error or ""))
        return [Publish(self._topics.member(self.name), farewell), End(status, error)]
