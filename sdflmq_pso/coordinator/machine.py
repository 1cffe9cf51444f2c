"""The coordinator's life: take the lease, carry out a plan, and see the clients off."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from sdflmq_pso.coordinator.activity import Activity, ReadClock, Steps
from sdflmq_pso.coordinator.hearing import Hearing
from sdflmq_pso.coordinator.lease import Lease
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.protocol.events import (
    Connected,
    Disconnected,
    End,
    Publish,
    Quit,
    Reader,
    Received,
    Tick,
    Wake,
)
from sdflmq_pso.protocol.lifecycle import CoordinatorStage as Stage
from sdflmq_pso.protocol.lifecycle import MemberStage, Trigger
from sdflmq_pso.protocol.masking import Shares
from sdflmq_pso.protocol.messages import (
    LIVE_JOB,
    Ending,
    Fault,
    Heartbeat,
    Message,
    OtherVersion,
    Presence,
    Probe,
    Refusal,
    Status,
    Stop,
    UpdateReady,
)
from sdflmq_pso.protocol.timers import SWEEP_SECONDS, Timer
from sdflmq_pso.protocol.topics import COORDINATOR, check_name
from sdflmq_pso.protocol.transfer.sender import FIRST_PAUSE
from sdflmq_pso.protocol.transfer_messages import Chunk, Credit, Offer
from sdflmq_pso.store.records import Entry

log = logging.getLogger(__name__)

Event = Connected | Disconnected | Tick | Wake | Received | Quit
Effect = Publish | Entry | End

FAREWELL_SECONDS = 5.0
# What the name and the site of one client on standby can take in a status.
_LISTING_BYTES = 240


class Coordinator:
    """Effects must be carried out in order: a model is stored before it is published."""

    def __init__(self, state: CoordinatorState, plan: Steps[None]) -> None:
        self.stage = Stage.CLAIMING
        self._state, self._plan, self._config, self._timers = state, plan, state.config, state.timers
        topics = state.config.topics
        self.subscriptions, self.optional_subscriptions = topics.of_coordinator(), [topics.from_sites()]
        # How the run ended, and when to leave at the latest.
        self._outcome: End | None = None
        self._leave_at = 0.0
        self._born: float | None = None
        self._beats, self._announced = 0, -math.inf
        self.will = Publish(topics.coordinator, self._status().model_copy(update={"state": "gone"}), True)
        self._reader, self._lease, self._hearing = Reader(), Lease(), Hearing(state)
        self._activity: Activity | None = None
        self._effects: list[Effect] = []

    @property
    def deadline(self) -> float:
        """When it wants a `Tick`. After computing for a while it wants one at once, to learn the time."""
        return self._state.now if isinstance(self._activity, ReadClock) else self._timers.deadline

    def handle(self, event: Event, now: float) -> list[Effect]:
        state = self._state
        if self.stage is Stage.ENDED:
            return []
        if self._born is None:
            self._born = now
            self._timers.set(Timer.HEARTBEAT, now + self._config.heartbeat)
        if self.stage is Stage.CLAIMING:
            self._hearing.echoed = now
        self._hearing.keep_time(now)
        if isinstance(self._activity, ReadClock):
            self._activity.tick()
        try:
            if not isinstance(event, Quit):  # That may say that the model was not stored after all.
                self._settle()
            self._react(event)
            self._settle()
        except Error as error:
            self._close("failed", error)
        if self._lease.lost:
            federation = self._config.topics.federation
            self._end(End("failed", RunError(f"federation {federation!r} already has a live coordinator")))
        elif self._outcome and (self._config.service or self._all_gone() or now >= self._leave_at):
            self._end(self._outcome)
        elif state.broadcast and not state.broadcast.done:
            self._timers.advance(Timer.TRANSFERS, now + FIRST_PAUSE)
        self._flush()
        effects, self._effects = self._effects, []
        return effects

    def heartbeats(self) -> list[Publish]:
        """For onlookers and for the clients that have work. During a long step another thread sends these."""
        if self.stage not in (Stage.WAITING, Stage.RUNNING):
            return []
        topics: dict[str, None] = {}
        standby = {}
        for name, member in list(self._state.roster.members.items()):
            if member.stage is MemberStage.STANDBY:
                standby[name] = member.site
            else:
                topics[
                    member.topics.model if member.subscribed else member.topics.inbox(name, COORDINATOR)
                ] = None
        listed = dict(islice(standby.items(), self._config.chunk_bytes // _LISTING_BYTES))
        heartbeat, status = Heartbeat(session=self._config.session), self._status(standby=listed)
        return [
            Publish(self._config.topics.progress, status),
            *(Publish(own, heartbeat, qos=0) for own in topics),
        ]

    def _react(self, event: Event) -> None:
        state = self._state
        match event:
            case Received(self._config.topics.coordinator, b"", None):
                self._announce_soon()  # Somebody has cleared the retained status.
            case Received():
                if message := self._reader.read(event):
                    self._receive(event.topic, message)
            case Connected():
                self._hearing.online, self._hearing.echoed = True, state.now
                self._probe()
                self._announce()
                if self._activity:
                    state.outbox += state.roster.ask_again(state.now)
                    self._activity.resume()
            case Disconnected():
                self._hearing.online = False
            case Tick():
                self._tick()
            case Wake():
                self._review()
            case Quit(error):
                self._close("failed" if error else "stopped", error)

    def _tick(self) -> None:
        state, timers, now = self._state, self._timers, self._state.now
        due = {timer for timer in Timer if timers.fires(timer, now)}
        if Timer.HEARTBEAT in due:
            timers.set(Timer.HEARTBEAT, now + self._config.heartbeat)
            self._hearing.check()
            self._probe()
            state.outbox += self.heartbeats()
        if Timer.STATUS in due:
            self._announce()
        if due & {Timer.HEARTBEAT, Timer.MEMBERS}:
            state.roster.expire(now)
        if Timer.TRANSFERS in due and state.broadcast:
            state.outbox += state.broadcast.tick(now)
            timers.set(Timer.TRANSFERS, max(state.broadcast.deadline, now + SWEEP_SECONDS))
        if Timer.DELIVERY in due and state.delivery:
            state.outbox += state.delivery.tick(now)
        if due:
            self._review()

    def _receive(self, topic: str, message: Message) -> None:
        topics, held, session = self._config.topics, self._lease.held, self._config.session
        kind, sender = topics.origin(topic)
        match message:
            case Credit() | Offer() | UpdateReady() | Fault() | Shares() | Chunk():
                self._take(sender, topics.site_of(topic), message)
            case Presence() if kind == "member" and held:
                self._see(sender, topics.site_of(topic), message)
            case Status() | OtherVersion(kind="status") if kind == COORDINATOR:
                if message.session != session:
                    self._lease.see(message, self._status(), self._state.now)
                    self._timers.set(Timer.STAGE, self._leave_at or self._lease.free_at)
                # Another coordinator's status, or any last will, has replaced the retained one.
                if message.session != session or message.state == "gone":
                    self._announce_soon()
            case Probe() if sender == COORDINATOR and message.session == session:
                self._hearing.echoed = self._state.now
                self._lease.caught_up()
            case Probe() if sender == COORDINATOR:
                self._announce_soon()  # Another coordinator is starting, and has to learn of this one.
            case Stop(run=self._config.run) if kind == "control":
                log.info("stopping, as %.64r asks", sender)
                self._close("stopped", None)
            case OtherVersion(kind="presence", state="here") if kind == "member" and held:
                self._state.warn(f"refused {sender:.64}: {message.objection}")
                with suppress(InputError):
                    inbox = topics.at(topics.site_of(topic)).inbox(check_name(sender), COORDINATOR)
                    self._state.outbox.append(
                        Publish(inbox, Refusal(to=message.session, reason=message.objection))
                    )

    def _take(
        self, name: str, site: str | None, message: Credit | Offer | UpdateReady | Fault | Shares | Chunk
    ) -> None:
        state, member = self._state, self._state.roster.members.get(name)
        if not member or member.site != site:
            return
        if not isinstance(message, Chunk) and message.session != member.presence.session:
            return
        if member.disconnected is None:  # Otherwise this may be a message that the last will overtook.
            member.hear(state.now)
        if isinstance(message, Credit) and message.id.job == LIVE_JOB:
            state.outbox += state.delivery.credit(name, message, state.now) if state.delivery else []
            return
        if member.late and state.background:
            state.background.receive(name, message)
        if isinstance(message, Credit):
            state.outbox += state.broadcast.credit(name, message, state.now) if state.broadcast else []
        elif activity := self._activity:
            self._guard(partial(activity.receive, name, message))

    def _see(self, name: str, site: str | None, presence: Presence) -> None:
        roster = self._state.roster
        if self.stage is Stage.CLOSING and presence.state == "here":
            return
        answered, member = len(roster.ready) + len(roster.sitting_out), roster.members.get(name)
        was_overdue = bool(member and member.stage is MemberStage.OVERDUE)
        was_away = bool(member and member.disconnected is not None)
        self._state.outbox += roster.see(name, site, presence, self._state.now)
        has_answered = answered != len(roster.ready) + len(roster.sitting_out)
        if has_answered or was_overdue or roster.lost or roster.trial_failure:
            self._review()
        elif self._activity and presence.state == "here" and roster.knows(name, presence.session):
            for activity in self._activities:
                activity.remind(name, at_once=was_away)
        self._settle()
        if self._activity and presence.state == "here" and roster.knows(name, presence.session):
            if (delivery := self._state.delivery) and not self._state.has_live(name):
                self._state.outbox += delivery.send([name], self._state.now)
            self._state.stand_down(name)

    def _review(self) -> None:
        state = self._state
        lost, state.roster.lost = state.roster.lost, []
        for name, why in lost if self._activity else ():
            log.warning("lost %s: %s", name, why)
            state.stop_sending(name)
            for activity in self._activities:
                activity.lose(name, why)
        for activity in self._activities:
            self._guard(activity.review)

    @property
    def _activities(self) -> list[Activity]:
        return [own for own in (self._state.background, self._activity) if own and self._activity]

    def _guard(self, action: Callable[[], None]) -> None:
        try:
            action()
        except Error as error:
            self._proceed(error)

    def _settle(self) -> None:
        if self.stage is Stage.CLAIMING and self._lease.claim(self._state.now):
            self.stage = self.stage.after(Trigger.LEASE_TAKEN)
            self._proceed()
            self._announce()
        while self._activity and self._activity.done:
            self._proceed()

    def _proceed(self, error: Error | None = None) -> None:
        """Run the plan up to its next activity."""
        self._activity = None
        try:
            step = self._plan.throw(error) if error else next(self._plan)
            while not isinstance(step, Activity):
                self._flush()
                self._effects.append(step)
                step = next(self._plan)
        except StopIteration:
            self._close("finished", None)
            return
        self._activity = step
        self._review()
        if self.stage is Stage.WAITING and self._state.engaged:
            self.stage = self.stage.after(Trigger.RUN_BEGUN)
            self._announce()

    def _close(self, status: Ending, error: Error | None) -> None:
        """Publish the end, and stay a moment, so that a broker that ends with us has passed it on."""
        if self._outcome:
            # The end is said again, since a write that failed has cut off the effects behind it.
            self._leave_at = self._state.now
        else:
            self.stage, self._activity = self.stage.after(Trigger.RUN_OVER), None
            self._outcome, self._leave_at = End(status, error), self._state.now + FAREWELL_SECONDS
            if error:
                self._state.broadcast = None  # Its model may be one that could not be stored.
        self._timers.set(Timer.STAGE, self._leave_at)
        self._announce()

    def _all_gone(self) -> bool:
        return all(member.disconnected is not None for member in self._state.roster.members.values())

    def _end(self, end: End) -> None:
        self._flush()
        self.stage = self.stage.after(Trigger.GONE)
        self._effects.append(end)

    def _status(self, **fields: Any) -> Status:
        config, state, outcome = self._config, self._state, self._outcome
        born = state.now if self._born is None else self._born
        running = self.stage is Stage.RUNNING and not state.job.idle
        return Status(
            state=outcome.status if outcome else "running" if running else "waiting",
            session=config.session,
            run=config.run,
            epoch=config.epoch,
            beat=self._beats,
            heartbeat=config.heartbeat,
            round=broadcast.id.round if (broadcast := state.broadcast) else 0,
            members=len(state.roster.members),
            reason=str(outcome.error or "") if outcome else "",
            started=config.started,
            uptime=max(0, state.now - born),
            round_began=0 if state.published_at is None else max(0, state.published_at - born),
            site_bytes=state.site_bytes,
            **fields,
        )

    def _probe(self) -> None:
        topic = self._config.topics.inbox(COORDINATOR, COORDINATOR)
        self._state.outbox.append(Publish(topic, Probe(session=self._config.session)))

    def _announce(self) -> None:
        """Every client hears the retained status and answers it, so it goes out only when there is a need."""
        if self._lease.held:
            now = self._announced = self._state.now
            self._beats += 1
            self._timers.set(Timer.STATUS, now + FIRST_PAUSE if self._outcome else math.inf)
            self._state.outbox.append(Publish(self._config.topics.coordinator, self._status(), retain=True))

    def _announce_soon(self) -> None:
        if self._lease.held:
            self._timers.advance(Timer.STATUS, self._announced + self._config.heartbeat / 4)

    def _flush(self) -> None:
        outbox, short = self._state.outbox, self._config.settings.codec == "compact"
        self._effects += [replace(effect, short=True) for effect in outbox] if short else outbox
        outbox.clear()
