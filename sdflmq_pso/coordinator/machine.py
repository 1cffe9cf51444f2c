"""The coordinator's life: take the lease, carry out a plan, and see the clients off."""

import logging
from collections.abc import Callable
from functools import partial

from sdflmq_pso.coordinator.activities import Activity, ReadClock, Steps
from sdflmq_pso.coordinator.hold_phase import HoldPhase
from sdflmq_pso.coordinator.lease import Lease
from sdflmq_pso.coordinator.round_phase import RoundPhase
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.errors import Error, RunError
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
from sdflmq_pso.protocol.lifecycle import CoordinatorStage as Stage
from sdflmq_pso.protocol.lifecycle import Trigger
from sdflmq_pso.protocol.masking import Shares
from sdflmq_pso.protocol.messages import (
    FEATURES,
    Chunk,
    Complaint,
    Credit,
    Ending,
    Message,
    Notice,
    Offer,
    Presence,
    Probe,
    Status,
    Stop,
)
from sdflmq_pso.protocol.topics import COORDINATOR
from sdflmq_pso.store.records import Entry

log = logging.getLogger(__name__)

Event = Connected | Disconnected | Tick | Received | Quit
Effect = Publish | Entry | Tick | End

FAREWELL_SECONDS = 5.0
# The coordinator hears its own status. After this many heartbeats without it, its own link is in doubt.
UNHEARD_BEATS = 2.5


class Coordinator:
    """Effects must be carried out in order: a model is stored before it is published."""

    tick_seconds = TICK_SECONDS

    def __init__(self, state: CoordinatorState, plan: Steps[None]) -> None:
        self.stage = Stage.CLAIMING
        self._state, self._plan, self._session = state, plan, state.session
        topics = state.session.topics
        self.subscriptions, self.optional_subscriptions = topics.of_coordinator(), [topics.from_sites()]
        # How the run ended, and when to leave at the latest.
        self._outcome: End | None = None
        self._leave_at = 0.0
        self._born: float | None = None
        self._beats, self._next_beat = 0, 0.0
        self.will = Publish(topics.coordinator, self._status().model_copy(update={"state": "gone"}), True)
        self._reader, self._lease = Reader(), Lease()
        self._activity: Activity | None = None
        self._effects: list[Effect] = []
        self._online = True
        # When the coordinator last heard itself, and since when its link has been down or in doubt.
        self._echoed = 0.0
        self._cut_off_since: float | None = None

    def handle(self, event: Event, now: float) -> list[Effect]:
        if self.stage is Stage.ENDED:
            return []
        self._keep_time(now)
        try:
            if not isinstance(event, Quit):  # That may say that the model was not stored after all.
                self._settle()
            self._react(event)
            self._settle()
        except Error as error:
            self._close("failed", error)
        if self._lease.lost:
            federation = self._session.topics.federation
            self._end(End("failed", RunError(f"federation {federation!r} already has a live coordinator")))
        elif self._outcome and (self._all_gone() or now >= self._leave_at):
            self._end(self._outcome)
        self._flush()
        effects, self._effects = self._effects, []
        return effects

    def beat_meanwhile(self) -> Publish | None:
        """A heartbeat for another thread to send while `handle` or an effect takes long."""
        if self.stage not in (Stage.WAITING, Stage.RUNNING):
            return None
        self._beats += 1
        return Publish(self._session.topics.coordinator, self._status(), retain=True)

    def _keep_time(self, now: float) -> None:
        """Time in which the coordinator could not listen counts against nobody."""
        state, heartbeat = self._state, self._session.heartbeat
        if self._born is None:
            self._born = now
        frozen = now - state.now > 2 * heartbeat
        if frozen or self.stage is Stage.CLAIMING:
            self._echoed = now
        if self._online and now - self._echoed <= UNHEARD_BEATS * heartbeat:
            self._cut_off_since = None
        elif self._cut_off_since is None:
            self._cut_off_since = state.now
        if frozen or self._cut_off_since is not None:
            state.roster.excuse(state.now if self._cut_off_since is None else self._cut_off_since, now)
            state.deaf += now - state.now
        if frozen and self._cut_off_since is not None:
            self._cut_off_since += now - state.now  # It could not try to reconnect meanwhile.
        state.now = now
        if isinstance(self._activity, ReadClock):
            self._activity.ticked = True

    def _react(self, event: Event) -> None:
        match event:
            case Received():
                if message := self._reader.read(event):
                    self._receive(event.topic, message)
            case Connected():
                self._online, self._echoed = True, self._state.now
                self._beat()
                if self._activity:
                    self._state.outbox += self._state.roster.ask_again(self._state.now)
                if isinstance(self._activity, RoundPhase) and self._activity.under_way:
                    self._state.outbox += self._activity.attempt.collector.resume()
            case Disconnected():
                self._online = False
            case Tick():
                self._tick()
            case Quit(error):
                self._close("failed" if error else "stopped", error)

    def _tick(self) -> None:
        state, timeout = self._state, self._session.round_timeout
        if self._cut_off_since is not None and state.now - self._cut_off_since > timeout:
            raise RunError(f"the broker has been out of reach for {timeout:g} s")
        if state.now >= self._next_beat:
            self._beat()
        state.roster.expire(state.now)
        if state.broadcast:
            state.outbox += state.broadcast.tick(state.now)
        self._review()

    def _receive(self, topic: str, message: Message) -> None:
        topics, held = self._session.topics, self._lease.held
        kind, sender = topics.origin(topic)
        match message:
            case Status(incarnation=self._session.incarnation) if kind == COORDINATOR:
                self._echoed = self._state.now
            case Status() if kind == COORDINATOR:
                self._lease.see(message, self._status(), self._state.now)
                if held and not self._lease.lost:
                    self._next_beat = self._state.now
            case Probe(incarnation=self._session.incarnation):
                self._lease.caught_up()
            case Probe() if held and sender == COORDINATOR:
                self._beat()  # Another coordinator is starting: let it know at once.
            case Stop(run=self._session.run) if kind == "control":
                log.info("stopping, as %.64r asks", sender)
                self._close("stopped", None)
            case Presence() if kind == "member" and held:
                self._see(sender, topics.site_of(topic), message)
            case Credit() | Offer() | Notice() | Complaint() | Shares() | Chunk():
                self._take(sender, topics.site_of(topic), message)

    def _take(
        self, name: str, site: str | None, message: Credit | Offer | Notice | Complaint | Shares | Chunk
    ) -> None:
        state, member = self._state, self._state.roster.members.get(name)
        if not member or member.site != site:
            return
        if not isinstance(message, Chunk) and message.incarnation != member.presence.incarnation:
            return
        if member.disconnected is None:  # Otherwise this may be a message that the last will overtook.
            member.hear(state.now)
        if member.late and state.background:
            state.background.receive(name, message)
        if isinstance(message, Credit):
            state.outbox += state.broadcast.credit(name, message, state.now) if state.broadcast else []
        elif activity := self._activity:
            self._guard(partial(activity.receive, name, message))
            if isinstance(activity, RoundPhase) and not activity.under_way:
                self._review()

    def _see(self, name: str, site: str | None, presence: Presence) -> None:
        roster = self._state.roster
        if self.stage is Stage.CLOSING and presence.state == "here":
            return
        ready, member = len(roster.ready), roster.members.get(name)
        was_away = bool(member and member.disconnected is not None)
        self._state.outbox += roster.see(name, site, presence, self._state.now)
        if ready != len(roster.ready) or roster.lost or roster.trial_failure:
            self._review()
        elif self._activity and presence.state == "here" and roster.knows(name, presence.incarnation):
            for activity in self._activities:
                activity.remind(name, at_once=was_away)

    def _review(self) -> None:
        state = self._state
        lost, state.roster.lost = state.roster.lost, []
        for name, why in lost if self._activity else ():
            log.warning("lost %s: %s", name, why)
            if state.broadcast:
                state.outbox += state.broadcast.drop(name, state.now)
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
        except RunError as error:
            self._proceed(error)

    def _settle(self) -> None:
        if self.stage is Stage.CLAIMING and self._lease.claim(self._state.now):
            self.stage = self.stage.after(Trigger.LEASE_TAKEN)
            self._proceed()
            self._beat()
        while self._activity and self._activity.done:
            self._proceed()

    def _proceed(self, error: RunError | None = None) -> None:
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
        if isinstance(step, RoundPhase | HoldPhase) and self.stage is Stage.WAITING:
            self.stage = self.stage.after(Trigger.ROLES_SENT)
            self._beat()
        if isinstance(step, ReadClock):
            self._flush()
            self._effects.append(Tick())
        self._activity = step
        self._review()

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
        if self._lease.held:
            self._beat()

    def _all_gone(self) -> bool:
        return all(member.disconnected is not None for member in self._state.roster.members.values())

    def _end(self, end: End) -> None:
        self._flush()
        self.stage = self.stage.after(Trigger.GONE)
        self._effects.append(end)

    def _status(self) -> Status:
        session, state, outcome = self._session, self._state, self._outcome
        born = state.now if self._born is None else self._born
        return Status(
            state=outcome.status if outcome else "running" if self.stage is Stage.RUNNING else "waiting",
            incarnation=session.incarnation,
            run=session.run,
            epoch=session.epoch,
            beat=self._beats,
            heartbeat=session.heartbeat,
            round=broadcast.id.round if (broadcast := state.broadcast) else 0,
            members=len(state.roster.members),
            reason=str(outcome.error or "") if outcome else "",
            features=FEATURES,
            started=session.started,
            uptime=max(0, state.now - born),
            round_began=0 if state.published_at is None else max(0, state.published_at - born),
            site_bytes=state.site_bytes,
        )

    def _beat(self) -> None:
        session = self._session
        self._beats, self._next_beat = self._beats + 1, self._state.now + session.heartbeat
        if self._lease.held:
            message = Publish(session.topics.coordinator, self._status(), retain=True)
        else:
            topic = session.topics.inbox(COORDINATOR, COORDINATOR)
            message = Publish(topic, Probe(incarnation=session.incarnation))
        self._state.outbox.append(message)

    def _flush(self) -> None:
        self._effects += self._state.outbox
        self._state.outbox.clear()
