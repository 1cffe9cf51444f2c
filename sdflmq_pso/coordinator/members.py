"""One client as the coordinator knows it, and how long it may be silent."""

from dataclasses import dataclass, field

from sdflmq_pso.protocol.events import BUSY_BEATS, SILENT_BEATS
from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.messages import STREAMING, Presence, Readiness
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.protocol.window import Window

# The least that a client gets to reconnect in.
GRACE_SECONDS = 2.0


@dataclass
class Member:
    presence: Presence
    topics: Topics
    heard: float
    # How often this process has come back after its last will, or after it was given up.
    returns: int = 0
    # When its last will came, unless it has been heard since.
    disconnected: float | None = None
    # The seconds of its silence before gaps in the coordinator's link, after which `heard` starts again.
    earlier_silence: float = 0.0
    # It has been given work, and has not said since that it is done.
    busy: bool = False
    last_role: MessageId | None = None
    # It missed a deadline, and gets no role until its heartbeat says that it has stopped working.
    lagging: bool = False
    # If it missed that deadline downloading, it also gets none before this time, unless a model reaches it.
    lagging_until: float = 0.0
    # It still trains for a round that has closed, and the last round in which it was late.
    late: bool = False
    late_in: int = 0
    # Whether the run allows it to aggregate.
    trusted: bool = True
    # Its answer to the current job, and whether it knows the layout in which the job's models travel.
    readiness: Readiness | None = None
    knows_layout: bool = False
    # The seconds that its last download and its last upload took.
    download: float | None = None
    upload: float | None = None
    # It is so much slower than most that it gets global models by its inbox.
    alone: bool = False
    # Where another client has claimed its name.
    rival: Topics | None = None
    # When it was last challenged for its name, and for how many seconds it has left challenges unanswered.
    challenged: float | None = None
    unanswered: float = 0.0
    window: Window = field(default_factory=Window)

    @property
    def streaming(self) -> bool:
        return STREAMING in self.presence.features

    @property
    def aggregates(self) -> bool:
        return self.trusted and self.presence.aggregates

    @property
    def site(self) -> str | None:
        return self.topics.site

    def hear(self, now: float) -> None:
        """Any message of its own is a sign of life."""
        self.returns += self.disconnected is not None
        self.heard, self.disconnected = now, None
        self.challenged, self.unanswered, self.earlier_silence = None, 0.0, 0.0

    def outlasts_challenge(self, now: float, heartbeat: float) -> bool:
        """This counts apart from `heard`, which starts again whenever the coordinator's link resets."""
        if self.challenged is not None:
            self.unanswered += min(now - self.challenged, heartbeat)
        self.challenged = now
        return self.unanswered <= SILENT_BEATS * heartbeat

    def overdue(self, now: float, heartbeat: float) -> str | None:
        """Why it counts as lost, if it does. One that has come back before is waited for longer."""
        if self.disconnected is not None:
            grace = max(GRACE_SECONDS, heartbeat * (SILENT_BEATS if self.returns else 1))
            return "it died" if now - self.disconnected > grace else None
        longest, silence = heartbeat * BUSY_BEATS * (1 + self.returns), now - self.heard
        limit = longest if self.busy else heartbeat * SILENT_BEATS
        if silence > limit or self.earlier_silence + silence > longest + heartbeat * SILENT_BEATS:
            return f"it was silent for {limit:g} s"
        return None
