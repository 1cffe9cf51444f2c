"""What an onlooker can tell of a federation from its small messages. No I/O, and no clock of its own."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel

from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.events import SILENT_BEATS, Reader, Received
from sdflmq_pso.protocol.fields import MAX_MEMBERS, MessageId
from sdflmq_pso.protocol.messages import Phase, Presence, Role, Status, UpdateReady
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.security.seal.envelope import Envelope

Activity = Literal["idle", "working", "waiting", "sending", "sent"]

USUAL_HEARTBEAT: float = Status.model_fields["heartbeat"].default
_LIVE = ("waiting", "running")
_ENDED = ("finished", "stopped", "failed")
# The first day of the year 9999, which is a date in every time zone.
_LATEST_TIME = 253_370_764_800


def _moment(status: Status, uptime: float) -> datetime | None:
    """None if the coordinator gives no start time, or an impossible one."""
    seconds = status.started + uptime
    return datetime.fromtimestamp(int(seconds), UTC) if status.started and seconds < _LATEST_TIME else None


def session_key(status: Received) -> bytes | None:
    """The ephemeral key of the coordinator that sent `status`, if it seals."""
    with suppress(InputError):
        if (envelope := Envelope.parse(status.topic, status.payload)) and envelope.signer:
            return envelope.signer.key
    return None


class Listing(BaseModel):
    """A federation as its coordinator last described it, by its own clock.

    `round` is the last one committed. `updated` is when it said so: for a run that has ended, the end.
    """

    federation: str
    state: str
    run: str | None = None
    round: int = 0
    clients: int = 0
    reason: str = ""
    started: datetime | None = None
    updated: datetime | None = None
    sealed: bool = False

    @classmethod
    def of(cls, federation: str, status: Status, *, sealed: bool = False) -> "Listing":
        return cls(
            federation=federation,
            clients=status.members,
            started=_moment(status, 0),
            # A last will is written when its connection opens.
            updated=None if status.state == "gone" else _moment(status, status.uptime),
            reason="the reason is sealed" if sealed and status.state == "failed" else status.reason,
            sealed=sealed,
            **status.model_dump(include={"state", "run", "round"}),
        )

    @property
    def ended(self) -> bool:
        return self.state in _ENDED


class Picture(Listing):
    """Here `round` is the one under way. `parent` is what is known of the latest training tree.

    `site_bytes` are those of the last whole round.
    """

    phase: Phase | None = None
    attempt: int = 0
    round_began: datetime | None = None
    members: dict[str, Activity] = {}
    parent: dict[str, str | None] = {}
    waiting_for: list[str] = []
    sites: dict[str, str] = {}
    site_bytes: dict[str, dict[str, int]] = {}


@dataclass
class _Attempt:
    id: MessageId
    phase: Phase | None = None
    # By client, those whose updates it waits for. A heartbeat also lists the client itself while it works.
    lacks: dict[str, set[str]] = field(default_factory=dict)
    sent: set[str] = field(default_factory=set)
    # By aggregator, the children that have announced their update, which has not yet arrived.
    under_way: dict[str, set[str]] = field(default_factory=dict)

    def activities(self) -> dict[str, Activity]:
        found: dict[str, Activity] = dict.fromkeys(self.sent, "sent")
        for name in self.lacks.keys() - self.sent:
            lacks, under_way = self.lacks[name], self.under_way.get(name, set())
            found[name] = "waiting" if name not in lacks and (lacks - self.sent or under_way) else "working"
            found.update(dict.fromkeys(under_way, "sending"))
        return found


class View:
    """Roles are not retained, so heartbeats fill in what was published before the onlooker came."""

    def __init__(self, topics: Topics) -> None:
        self.subscriptions = [topics.coordinator, topics.member("+"), topics.role("+"), topics.timing("+")]
        # A broker whose ACL knows of no sites may refuse these.
        self.optional = [topics.from_sites("member"), topics.from_sites("timing"), topics.roles_at_sites]
        self.status: Status | None = None
        self.key: bytes | None = None
        # True once a heartbeat has come, since a retained status may be old. `standby` has its idle clients.
        self.up_to_date = False
        self.standby: dict[str, str | None] = {}
        self._topics, self._reader = topics, Reader()
        self._status_heard = 0.0
        # By name and session, so that a refused namesake's leave does not remove the holder.
        self._heard: dict[tuple[str, str], float] = {}
        # The clients whose last heartbeat showed training, even for a round that has closed.
        self._training: set[str] = set()
        self._sites: dict[str, str | None] = {}
        self._attempt: _Attempt | None = None
        self._parent: dict[str, str | None] = {}
        self._parent_of: MessageId | None = None

    @property
    def heartbeat(self) -> float:
        return self.status.heartbeat if self.status else USUAL_HEARTBEAT

    def receive(self, event: Received, now: float) -> None:
        kind, name = self._topics.origin(event.topic)[0], event.topic.rpartition("/")[2]
        site = self._topics.site_of(event.topic)
        match self._reader.read(event):
            case Status() as status if event.topic in (self._topics.coordinator, self._topics.progress):
                self._take_status(status, event, now)
            case Presence() as presence if kind == "member":
                self._see(name, presence, now)
                if presence.state == "here":
                    self._sites[name] = site
            case Role() as role if kind == "role" and (attempt := self._current(role.id)):
                self._heard.setdefault((name, role.to), now)
                self._sites[name] = site
                attempt.lacks.setdefault(name, set(role.children))
                self._place(attempt, name, role.phase, role.parent)
            case UpdateReady(id=id, about=None) if kind == "timing" and (attempt := self._current(id)):
                attempt.sent.add(name)

    def picture(self, now: float) -> Picture:
        silence = SILENT_BEATS * self.heartbeat
        self._heard = {key: heard for key, heard in self._heard.items() if now - heard <= silence}
        federation, status, attempt = self._topics.federation, self.status, self._attempt
        listing = (
            Listing.of(federation, status, sealed=bool(self.key))
            if status
            else Listing(federation=federation, state="absent")
        )
        picture = Picture(**listing.model_dump(), parent=self._parent)
        if picture.state in _LIVE and now - self._status_heard > silence:
            picture.state = "silent"
        activities: dict[str, Activity] = {}
        if attempt and picture.state == "running":
            picture.round, picture.attempt = attempt.id.round, attempt.id.attempt
            picture.phase, activities = attempt.phase, attempt.activities()
        standby = self.standby if picture.state in _LIVE else {}
        self._sites |= standby
        self._training &= {name for name, _ in self._heard}
        picture.members = {
            name: activities.get(name, "working" if attempt and name in self._training else "idle")
            for name in sorted({*(name for name, _ in self._heard), *standby})
        }
        picture.waiting_for = sorted(n for n, doing in activities.items() if doing in ("working", "sending"))
        shown = {*picture.members, *picture.parent}
        self._sites = {name: site for name, site in self._sites.items() if name in shown}
        picture.sites = {name: site for name, site in sorted(self._sites.items()) if site}
        if status:
            picture.site_bytes = status.model_dump()["site_bytes"]
            if picture.state == "running" and status.round_began:
                picture.round_began = _moment(status, status.round_began)
        return picture

    def _take_status(self, status: Status, event: Received, now: float) -> None:
        last = self.status
        if last and last.session != status.session:
            self._attempt, self._parent, last = None, {}, None
        if event.topic == self._topics.progress:
            if last and last.state in _ENDED:
                return  # The run's last status has overtaken this heartbeat.
            self.standby, self.up_to_date = status.standby, True
        self.status, self.key, self._status_heard = status, session_key(event), now

    def _see(self, name: str, presence: Presence, now: float) -> None:
        if presence.state != "here":
            self._heard.pop((name, presence.session), None)
            return
        if len(self._heard) < MAX_MEMBERS or (name, presence.session) in self._heard:
            self._heard[name, presence.session] = now
            training = presence.working and presence.phase == "train"
            (self._training.add if training else self._training.discard)(name)
        if presence.role and (attempt := self._current(presence.role)):
            if presence.phase:
                self._place(attempt, name, presence.phase, presence.parent)
            attempt.lacks[name] = set(presence.waiting)
            attempt.under_way[name] = attempt.sent & attempt.lacks[name]
            if not presence.waiting:
                attempt.sent.add(name)

    def _current(self, id: MessageId) -> _Attempt | None:
        """The attempt that `id` belongs to, unless a later one is known."""
        if not self.status or id.session != self.status.session:
            return None
        attempt = self._attempt
        if not attempt or id.sequence > attempt.id.sequence:
            attempt = self._attempt = _Attempt(id)
        return attempt if attempt.id == id else None

    def _place(self, attempt: _Attempt, name: str, phase: Phase, parent: str | None) -> None:
        attempt.phase = phase
        if phase == "train":
            if self._parent_of != attempt.id:
                self._parent, self._parent_of = {}, attempt.id
            self._parent[name] = parent
