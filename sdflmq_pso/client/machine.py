"""A client's life in a federation: joining, heartbeats, jobs and the end."""

import logging
import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from sdflmq_pso.aggregation.registry import AGGREGATIONS
from sdflmq_pso.client.commands import Command, Done, Install, Installed, Prepared
from sdflmq_pso.client.contact import Contact
from sdflmq_pso.client.job_state import JobState
from sdflmq_pso.client.keyring import Keyring
from sdflmq_pso.client.live_download import LiveDownload
from sdflmq_pso.client.readiness import readiness
from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.protocol.events import (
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
from sdflmq_pso.protocol.masking import ShareRequest, UnmaskRequest
from sdflmq_pso.protocol.messages import (
    FEATURES,
    LIVE_JOB,
    MASK,
    SEAL,
    Challenge,
    Ending,
    Heartbeat,
    Job,
    JobAssignment,
    Message,
    OtherVersion,
    Presence,
    Refusal,
    Role,
    Standby,
    Status,
)
from sdflmq_pso.protocol.timers import Timer
from sdflmq_pso.protocol.topics import COORDINATOR, Topics, check_name
from sdflmq_pso.protocol.transfer.window import Window
from sdflmq_pso.protocol.transfer_messages import Chunk, Credit, Offer

log = logging.getLogger(__name__)

Event = Connected | Disconnected | Tick | Received | Quit | Done | Installed
Effect = Publish | Subscribe | Command | Install | End

DEFAULT_PATIENCE = 600.0
# If chunks come for this many heartbeats and no heartbeat does, a long queue has formed at the broker.
BACKLOG_BEATS = 3


class Client:
    """It refuses a job that lacks a protection that it does `require`. `features` are those of its driver.

    One that `stays` outlasts every run and coordinator. Any client does so once it has met a service.
    """

    def __init__(
        self,
        name: str,
        topics: Topics,
        session: str,
        *,
        aggregates: bool = True,
        patience: float = DEFAULT_PATIENCE,
        require: Collection[str] = (),
        features: Collection[str] = (),
        stays: bool = False,
    ) -> None:
        self.name = check_name(name)
        self.subscriptions = [topic for topic in topics.of_client(name) if topic != topics.model]
        self.optional_subscriptions: list[str] = []
        self.will = Publish(topics.member(name), Presence(state="gone", session=session))
        self._topics, self._session, self._aggregates = topics, session, aggregates
        self._features, self._require = (*FEATURES, MASK, *AGGREGATIONS, *features), set(require)
        self._contact, self._keyring = Contact(name, patience, stays), Keyring(name, session)
        self._live = LiveDownload(name, session, topics)
        self._reader, self._window = Reader(), Window()
        self._state: JobState | None = None
        # The job whose command is being carried out. It may since have been replaced.
        self._busy: JobState | None = None
        self._following: Status | Job | None = None
        # Only an assignment that repeats this can come from a coordinator that is newer than the present one.
        self._nonce = 0
        self._last_status: Status | None = None
        self._started = self._online = False
        # Whether it has been told to stay on the shared topic of models, and when a heartbeat last came.
        self._stays_subscribed, self._heartbeat_heard = False, 0.0

    @property
    def stage(self) -> ClientStage:
        return self._contact.stage

    @property
    def deadline(self) -> float:
        return self._contact.timers.deadline

    def handle(self, event: Event, now: float) -> list[Effect]:
        if self.stage is ClientStage.ENDED:
            return []
        if not self._started:
            self._started = True
            self._contact.hear(now)
        reaction, state, active = self._react(event, now), self._state, self.stage is ClientStage.ACTIVE
        # Subscriptions change first, so that the broker has them when the coordinator gets this answer.
        effects = [*self._subscribe(now), *reaction]
        if not state:
            return effects
        if state.job.codec == "compact":
            effects = [replace(own, short=True) if isinstance(own, Publish) else own for own in effects]
        self._contact.timers.set(Timer.TRANSFERS, state.node.deadline if state.node and active else math.inf)
        if self._contact.leaving:
            return effects if active and state.owes_update else effects + self._end("stopped", None)
        if install := self._live.next_command():
            effects.append(install)
        if not self._busy and (command := state.next_command()):
            self._busy = state
            effects.append(command)
        return effects

    def _react(self, event: Event, now: float) -> list[Effect]:
        match event:
            case Received():
                message = self._reader.read(event)
                return self._receive(self._topics.origin(event.topic)[1], message, now) if message else []
            case Connected():
                self._online = True
                if not self._state:
                    return self._beat(now)
                self._contact.wake(now)
                return [*self._beat(now), *self._state.resume(), *self._live.resume()]
            case Disconnected():
                self._online = False
                if self.stage is ClientStage.STANDBY:
                    self._contact.lose(now)
            case Tick():
                return self._tick(now)
            case Quit(None, finish=True) if self._state:
                self._contact.leave(now)
            case Quit(error):
                return self._end("failed" if error else "stopped", error)
            case Installed():
                self._live.done(event)
                if self.stage is not ClientStage.SEARCHING:
                    self._contact.wake(now)
                    return self._beat(now)
            case _:
                return self._done(event, now)
        return []

    def _done(self, result: Done, now: float) -> list[Effect]:
        state, self._busy = self._busy, None
        if not state or state is not self._state:
            return []
        effects: list[Effect] = [*state.done(result, now)]
        if isinstance(result, Prepared):
            effects += self._beat(now, readiness=readiness(result, state.assignment, state.holds))
        return effects

    def _receive(self, sender: str, message: Message, now: float) -> list[Effect]:
        state = self._state
        if isinstance(message, Offer | Chunk | Credit):
            return self._transfer(state, sender, message, now) if state else []
        match message if sender == COORDINATOR else None:
            case Status() as status:
                return self._follow(status, now)
            case OtherVersion(kind="status") as foreign:
                self._contact.ignore(foreign)
            case Heartbeat(session=session) if state and session == state.job.session:
                self._heartbeat_heard = now
                self._called(now)
            case JobAssignment(to=self._session) as assignment:
                return self._take_job(assignment, now)
            case Role(to=self._session) as role if state and state.job.covers(role.id):
                self._called(now)
                effects: list[Effect] = [*state.take_role(role, now)]
                if state.role is role:
                    self._stays_subscribed, self._heartbeat_heard = role.subscribe, now
                return effects
            case Standby(to=self._session, id=id, live=live) if state and state.job.covers(id):
                if live == self._live.installed.live and not (
                    self._busy or state.download or (state.role and state.role.id.sequence > id.sequence)
                ):
                    self._stays_subscribed = False
                    self._contact.stand_down(now)
                    state.rest()
            case (ShareRequest(to=self._session) | UnmaskRequest(to=self._session)) as request:
                self._called(now)
                return [Publish(self._topics.inbox(COORDINATOR, self.name), self._keyring.answer(request))]
            case Challenge(to=self._session, rival=rival):
                self._called(now)
                return self._beat(now, rival=rival)
            case Refusal(to=self._session, reason=reason, job=int()):
                log.warning("%s sits out this run: %s", self.name, reason)
            case Refusal(to=self._session, reason=reason):
                return self._end("failed", InputError(f"client {self.name!r} was refused: {reason}"))
        return []

    def _transfer(
        self, state: JobState, sender: str, message: Offer | Chunk | Credit, now: float
    ) -> list[Effect]:
        id = message.header.id if isinstance(message, Chunk) else message.id
        if (id.session, id.job) == (state.job.session, LIVE_JOB):
            effects, download = self._live.receive(sender, message, state.job, now), self._live.download
        else:
            effects, download = state.receive(sender, message, now), state.download
        if sender == COORDINATOR and (effects or download):
            self._called(now)
        return [*effects]

    def _called(self, now: float) -> None:
        if self.stage is not ClientStage.ACTIVE:
            self._heartbeat_heard = now
            self._contact.wake(now)
        self._contact.hear(now)

    def _subscribe(self, now: float) -> list[Effect]:
        """Join or leave the topic on which many clients get a global model at once."""
        topic, download = self._topics.model, self._state.download if self._state else None
        if not download and self.stage is ClientStage.ACTIVE:
            download = self._live.download
        wanted = self._stays_subscribed or bool(download and download.offer.subscribe)
        if download and not self._topics.site:
            # The stream keeps the pace of the fastest client. One that falls behind turns to its inbox.
            wanted &= now - self._heartbeat_heard <= BACKLOG_BEATS * self._contact.heartbeat
        if wanted == (topic in self.subscriptions) or self.stage is ClientStage.ENDED:
            return []
        self.subscriptions = [own for own in self._topics.of_client(self.name) if wanted or own != topic]
        return [Subscribe(topic, wanted)]

    def _follow(self, status: Status, now: float) -> list[Effect]:
        known, state = self._following, self._state
        if status.state == "waiting" or status.state == "running":
            self._contact.wake(now)
            # The broker repeats the retained status at each reconnect, even if its sender is long dead.
            if status != self._last_status:
                self._last_status = status
                self._contact.hear(now)
            self._nonce += not known or known.session != status.session
            if not state:
                self._following = status
            # Its own coordinator waits for the next heartbeat, so that a fleet does not answer all at once.
            return [] if state and state.job.session == status.session else self._beat(now)
        if status.state == "gone" or self._contact.stays:
            if known and status.session == known.session:
                self._contact.see_off(status, now)
            return []
        # The end of some earlier run or coordinator is still retained when the next one's clients start.
        if not known or status.run != known.run or status.epoch < known.epoch:
            return []
        if status.state == "failed":
            return self._end("failed", RunError(f"the run failed: {status.reason}"))
        if status.state == "finished" and not (state and state.model and state.model.round == status.round):
            log.warning("%s: the run finished before its last model arrived here", self.name)
        if status.state == "stopped":
            when = f"after round {status.round}" if status.round else "before its first round"
            log.warning("%s: the run was stopped %s", self.name, when)
        load = state.pending_load() if state else None
        return [*([load] if load else []), *self._end(status.state, None)]

    def _take_job(self, assignment: JobAssignment, now: float) -> list[Effect]:
        job, old = assignment.job, self._state
        same_coordinator = old and old.job.session == job.session
        if old and not same_coordinator and assignment.nonce != self._nonce:
            return []
        if refusal := self._objection(job):
            return self._end("failed", InputError(refusal))
        self._following, self._contact.heartbeat = job, assignment.heartbeat
        self._contact.stays |= job.service
        self._nonce += not same_coordinator
        self._called(now)
        # The first model may come before the first heartbeat, and that must not pass for a queue.
        self._heartbeat_heard = now
        if old and same_coordinator and job.number <= old.job.number:
            asked = assignment if job.number == old.job.number else old.assignment
            return (
                self._beat(now, readiness=readiness(old.prepared, asked, old.holds)) if old.prepared else []
            )
        self._state = JobState(
            self.name, self._session, self._topics, assignment, self._window, self._keyring, old
        )
        return []

    def _objection(self, job: Job) -> str | None:
        if lacking := sorted({*job.needs, job.aggregation}.difference(self._features)):
            return f"the job needs {lacking[0]!r}, which client {self.name!r} lacks"
        if absent := sorted(self._require.difference(job.needs)):
            remedy = "; to allow that, give this client --no-seal" if absent[0] == SEAL else ""
            return (
                f"client {self.name!r} requires {absent[0]}, but the job runs without --{absent[0]}{remedy}"
            )
        return None

    def _tick(self, now: float) -> list[Effect]:
        contact, node = self._contact, self._state.node if self._state else None
        if contact.timers.fires(Timer.PATIENCE, now):
            missed = f"coordinator of {self._topics.federation!r}" if self._online else "broker"
            other = (
                f"; the one there speaks protocol {contact.other_version}" if contact.other_version else ""
            )
            return self._end("failed", RunError(f"no {missed} for {contact.patience:g} s{other}"))
        effects: list[Effect] = (
            [*node.tick(now)] if node and contact.timers.fires(Timer.TRANSFERS, now) else []
        )
        if contact.timers.fires(Timer.HEARTBEAT, now):
            contact.wake(now)
            # The broker's acknowledgements may be queued behind a download, and would hold these up.
            effects += [*self._beat(now, qos=0 if self._state else 1), *(node.repeats() if node else ())]
        return effects

    def _beat(self, now: float, qos: int = 1, **extras: Any) -> list[Effect]:
        self._contact.beat(now)
        node = self._state.node if self._state else None
        presence = Presence(
            session=self._session,
            nonce=self._nonce,
            aggregates=self._aggregates,
            features=self._features,
            role=node.role.id if node else None,
            phase=node.role.phase if node else None,
            parent=node.role.parent if node else None,
            working=self._busy is not None,
            waiting=node.waiting if node else (),
            held=self._live.installed.held,
            live=self._live.installed.live,
            installs=self._live.installs or None,
            **extras,
        )
        return [Publish(self._topics.member(self.name), presence, qos=qos)]

    def _end(self, status: Ending, error: Error | None) -> list[Effect]:
        self._contact.stage, self._state = self.stage.after(Trigger.GONE), None
        farewell = Presence(state="left", session=self._session, reason=str(error or ""))
        return [Publish(self._topics.member(self.name), farewell), End(status, error)]
