"""Lists a broker's federations, follows one, and asks a run to stop. It never subscribes to a model."""

import queue
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress

from sdflmq_pso.errors import Error, InputError, RunError
from sdflmq_pso.protocol import wire
from sdflmq_pso.protocol.events import SILENT_BEATS, Reader, Received
from sdflmq_pso.protocol.messages import Status, Stop
from sdflmq_pso.protocol.topics import COORDINATOR, Topics, levels_of
from sdflmq_pso.runtime.watch_view import USUAL_HEARTBEAT, Listing, Picture, View, session_key
from sdflmq_pso.security.roles import OPERATOR
from sdflmq_pso.security.seal.key_files import load_keys
from sdflmq_pso.transport.address import Address
from sdflmq_pso.transport.connection import Connection

# MQTT does not say when the retained messages are through, and an onlooker may have no right to send a probe.
# So it waits this long for them, or once they have begun, for a lull that is longer than connecting took.
RETAINED_SECONDS, LULL_SECONDS = 1.0, 0.15
REFRESH_SECONDS = 0.25


class _Line:
    """A connection whose messages are taken on the caller's thread."""

    def __init__(self, address: Address, subscriptions: Sequence[str], optional: Sequence[str] = ()) -> None:
        self._inbox: queue.SimpleQueue[Received | Error] = queue.SimpleQueue()
        connection = Connection(
            address,
            subscriptions,
            optional=optional,
            on_message=lambda topic, payload: self._inbox.put(Received(topic, payload)),
            on_error=self._inbox.put,
        )
        began = time.monotonic()
        connection.open()
        self._lull = LULL_SECONDS + time.monotonic() - began
        self.publish, self.close = connection.publish, connection.close

    def listen(self, seconds: float) -> Iterator[Received]:
        """For `seconds`, or until a lull follows a coordinator's retained status."""
        deadline, patience = time.monotonic() + seconds, seconds
        with suppress(queue.Empty):
            while (left := deadline - time.monotonic()) > 0:
                if isinstance(event := self._inbox.get(timeout=min(left, patience)), Error):
                    raise event
                if _is_retained_status(event):
                    patience = self._lull
                yield event

    def pictures(self, view: View) -> Iterator[tuple[float, Picture]]:
        """A picture at every refresh, with the seconds since the first message could have come."""
        began, span = time.monotonic(), RETAINED_SECONDS
        while True:
            for event in self.listen(span):
                view.receive(event, time.monotonic())
            now, span = time.monotonic(), REFRESH_SECONDS
            yield now - began, view.picture(now)


def _is_retained_status(event: Received) -> bool:
    return levels_of(event.topic)[1:] == [COORDINATOR]


def federations(address: Address) -> list[Listing]:
    """Those whose coordinator has left a status: the live ones by name, then the ended, latest first."""
    found: dict[str, Listing] = {}
    reader = Reader()
    anyone = Topics("any")
    filters = [topic.replace("/any/", "/+/") for topic in (anyone.coordinator, anyone.progress)]
    with closing(_Line(address, filters[:1], filters[1:])) as line:
        # A retained status lacks the latest round. Some brokers give a wildcard none, and then only a whole
        # heartbeat shows all who are live.
        deadline, current, retains = time.monotonic() + USUAL_HEARTBEAT + RETAINED_SECONDS, set[str](), False
        while time.monotonic() < deadline and not (retains and current >= found.keys()):
            for event in line.listen(RETAINED_SECONDS):
                if isinstance(status := reader.read(event), Status):
                    name = levels_of(event.topic)[0]
                    retains |= _is_retained_status(event)
                    found[name] = Listing.of(name, status, sealed=bool(session_key(event)))
                    if status.state != "running" or event.topic == Topics(name).progress:
                        current.add(name)
    return sorted(found.values(), key=_rank)


def _rank(listing: Listing) -> tuple[bool, bool, float, str]:
    ended_at = listing.updated.timestamp() if listing.ended and listing.updated else 0
    return listing.ended, listing.state == "gone", -ended_at, listing.federation


def look(address: Address, federation: str) -> Picture:
    """Listen until every member has been heard, which takes at most one heartbeat."""
    view = View(Topics(federation))
    with closing(_Line(address, view.subscriptions, view.optional)) as line:
        for waited, picture in line.pictures(view):
            everyone = view.up_to_date and 0 < picture.clients <= len(picture.members)
            placed = (
                picture.state != "running"
                or picture.parent.keys() >= picture.members.keys() - view.standby.keys()
            )
            patience = (view.heartbeat if view.status else 0) + RETAINED_SECONDS + REFRESH_SECONDS
            if picture.ended or (everyone and placed) or waited > patience:
                break
    if picture.state == "absent" and not picture.members:
        raise RunError(f"{address} has no federation {federation!r}")
    return picture


def follow(address: Address, federation: str) -> Iterator[Picture]:
    """A picture whenever it has changed, up to the end of the run. It waits for an absent coordinator."""
    view, last = View(Topics(federation)), None
    with closing(_Line(address, view.subscriptions, view.optional)) as line:
        for _, picture in line.pictures(view):
            if picture != last:
                yield (last := picture)
            if picture.ended:
                return


def stop(address: Address, federation: str) -> Picture:
    """Ask until the coordinator says that the run has ended. A later run under the same name is not asked."""
    topics = Topics(federation)
    view, run = View(topics), None
    with closing(_Line(address, [topics.coordinator])) as line:
        for waited, picture in line.pictures(view):
            if run and (picture.ended or picture.run != run):
                break
            if not picture.run or picture.ended or picture.state == "gone":
                raise RunError(f"federation {federation!r} has no run to stop: it is {picture.state}")
            if waited > RETAINED_SECONDS + SILENT_BEATS * view.heartbeat:
                raise RunError(
                    f"the coordinator of {federation!r} does not answer: it is out of reach, "
                    "or this identity may not stop a run"
                )
            run = picture.run
            topic, request = topics.control(OPERATOR), wire.dump(Stop(run=run))
            line.publish(topic, _signed(address, topic, request, view.key) if view.key else request)
    return picture


def _signed(address: Address, topic: str, request: bytes, coordinator: bytes) -> bytes:
    try:
        keys = load_keys(address.credentials, OPERATOR)
    except InputError as error:
        raise InputError(f"only the operator can stop a sealed run, and {error}") from error
    return keys.sign_cleartext(topic, request, to=coordinator)
