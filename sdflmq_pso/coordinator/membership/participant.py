"""One client as the coordinator knows it, and how long it may be silent."""

import math
from dataclasses import dataclass, field

from sdflmq_pso.protocol.events import BUSY_BEATS, SILENT_BEATS
from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.lifecycle import MemberStage, Trigger
from sdflmq_pso.protocol.messages import Presence, Readiness, Role, Split
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.protocol.transfer.window import Window

# The least that a client gets to reconnect in.
GRACE_SECONDS = 2.0


@dataclass
class Participant:
    presence: Presence
    topics: Topics
    heard: float
    stage: MemberStage = MemberStage.PREPARING
    # Whether the run allows it to aggregate.
    trusted: bool = True

    # How often this process has come back after its last will, or after it was given up.
    returns: int = 0
    # When its last will came, unless it has been heard since.
    disconnected: float | None = None
    # The seconds of its silence before gaps in the coordinator's link, after which `heard` starts again.
    earlier_silence: float = 0.0
    # The topics of a client that has claimed its name, when it was last challenged for that name, and for how
    # many seconds it has left challenges unanswered.
    rival: Topics | None = None
    challenged: float | None = None
    unanswered: float = 0.0

    # Its answer to the current job, and whether it knows the layout in which the job's models travel.
    readiness: Readiness | None = None
    evaluates: tuple[Split, ...] = ()
    knows_layout: bool = False
    last_role: MessageId | None = None
    # The ids of the models that it can add differences to.
    holds: tuple[int, ...] = ()
    # The last round in which it was late.
    late_in: int = 0
    # If it missed a deadline while downloading, it stays overdue until this time or until a model reaches it.
    overdue_until: float = 0.0

    # The seconds that its last download and its last upload took.
    download: float | None = None
    upload: float | None = None
    # Whether it has been told to stay on the shared topic of models, and whether it is too slow for that.
    subscribed: bool = False
    slow_download: bool = False
    window: Window = field(default_factory=Window)

    @property
    def aggregates(self) -> bool:
        return self.trusted and self.presence.aggregates

    @property
    def site(self) -> str | None:
        return self.topics.site

    @property
    def live(self) -> int | None:
        """The number of the version that it uses."""
        return self.presence.live

    @property
    def late(self) -> bool:
        return self.stage is MemberStage.LATE

    def apply(self, trigger: Trigger) -> None:
        self.stage = self.stage.after(trigger)

    def wake(self, now: float) -> None:
        """Its silence on standby does not count against it."""
        if self.stage is MemberStage.STANDBY:
            self.heard, self.earlier_silence = now, 0.0
            self.apply(Trigger.CALLED)

    def assign(self, role: Role) -> None:
        self.last_role, self.subscribed = role.id, role.subscribe
        self.apply(Trigger.WORK_BEGUN)

    def hear(self, now: float) -> None:
        """Any message of its own is a sign of life."""
        self.returns += self.disconnected is not None
        self.heard, self.disconnected = now, None
        self.challenged, self.unanswered, self.earlier_silence = None, 0.0, 0.0

    def see(self, name: str, presence: Presence, now: float) -> None:
        self.hear(now)
        if (presence.installs or 0) < (self.presence.installs or 0):
            newer = self.presence.model_dump(include={"held", "live", "installs"})
            presence = presence.model_copy(update=newer)
        self.presence = presence
        if self.stage is MemberStage.OVERDUE and not presence.working and now >= self.overdue_until:
            self.apply(Trigger.RELEASED)
        if presence.working or name in presence.waiting:
            self.apply(Trigger.WORK_BEGUN)
        elif presence.role == self.last_role or not self.last_role:
            # A heartbeat that shows another role may have left before the work was given.
            self.apply(Trigger.WORK_DONE)

    def outlasts_challenge(self, now: float, heartbeat: float) -> bool:
        """This counts apart from `heard`, which starts again whenever the coordinator's link resets."""
        if self.challenged is not None:
            self.unanswered += min(now - self.challenged, heartbeat)
        self.challenged = now
        return self.unanswered <= SILENT_BEATS * heartbeat

    def expiry(self, heartbeat: float) -> tuple[float, str]:
        """When it counts as lost unless it is heard, and why. One that has come back before gets longer."""
        if self.disconnected is not None:
            grace = max(GRACE_SECONDS, heartbeat * (SILENT_BEATS if self.returns else 1))
            return self.disconnected + grace, "it died"
        if self.stage is MemberStage.STANDBY:
            return math.inf, ""
        longest = heartbeat * BUSY_BEATS * (1 + self.returns)
        limit = heartbeat * SILENT_BEATS if self.stage is MemberStage.READY else longest
        across_gaps = longest + heartbeat * SILENT_BEATS - self.earlier_silence
        return self.heard + min(limit, across_gaps), f"it was silent for {limit:g} s"
