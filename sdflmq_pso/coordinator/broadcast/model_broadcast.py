"""A global model on its way to the clients."""

import math
from collections import defaultdict
from collections.abc import Mapping

from sdflmq_pso.coordinator.broadcast.outgoing import OutgoingModel
from sdflmq_pso.coordinator.broadcast.stream import Stream
from sdflmq_pso.coordinator.broadcast.traffic import Traffic
from sdflmq_pso.coordinator.membership.participant import Participant
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.transfer.window import Window
from sdflmq_pso.protocol.transfer_messages import Credit


class ModelBroadcast:
    """It has one stream for each site, and one for the rest. `windows` holds their pace, by site."""

    def __init__(
        self, model: OutgoingModel, windows: defaultdict[str | None, Window], traffic: Traffic
    ) -> None:
        self.id = model.id
        self.served: set[str] = set()
        self._model, self._windows, self._traffic = model, windows, traffic
        self._streams: dict[str | None, Stream] = {}
        # Those who do not have the model yet, and since when it has been on its way to them.
        self._open: dict[str, tuple[Participant, float]] = {}
        self._sites: dict[str, str | None] = {}

    @property
    def done(self) -> bool:
        return not self._open

    @property
    def receivers(self) -> set[str]:
        return set(self._sites)

    @property
    def deadline(self) -> float:
        return min((stream.deadline for stream in self._streams.values()), default=math.inf)

    def sends_to(self, name: str) -> bool:
        return name in self._open

    def site_bytes(self) -> dict[str, int]:
        return {site: stream.bytes for site, stream in self._streams.items() if site}

    def send(self, members: Mapping[str, Participant], now: float) -> list[Publish]:
        """Send it to those of `members` who are not being sent it yet."""
        groups: dict[str | None, dict[str, Participant]] = {}
        for name, member in members.items():
            if name not in self._sites:
                groups.setdefault(member.site, {})[name] = member
                self._open[name], self._sites[name] = (member, now), member.site
        effects = []
        for site, group in groups.items():
            if stream := self._streams.get(site):
                effects += [
                    effect for name, member in group.items() for effect in stream.add(name, member, now)
                ]
                continue
            topics = next(iter(group.values())).topics
            stream = self._streams[site] = Stream(self._model, topics, self._windows[site])
            effects += stream.start(group, now)
        return effects

    def drop(self, name: str, now: float) -> list[Publish]:
        self.served.discard(name)
        self._open.pop(name, None)
        return self._streams[self._sites.pop(name)].drop(name, now) if name in self._sites else []

    def credit(self, name: str, credit: Credit, now: float) -> list[Publish]:
        if name not in self._open:
            return []
        effects, size = self._streams[self._sites[name]].credit(name, credit, now)
        if size is not None:
            member, began = self._open.pop(name)
            member.download, member.knows_layout, member.overdue_until = now - began, True, 0.0
            member.holds = self._model.holds or member.holds
            self.served.add(name)
            self._traffic.count(name, "down", size)
        return effects

    def tick(self, now: float) -> list[Publish]:
        for member, began in self._open.values():
            member.download = max(member.download or 0, now - began)
        return [effect for stream in self._streams.values() for effect in stream.tick(now)]
