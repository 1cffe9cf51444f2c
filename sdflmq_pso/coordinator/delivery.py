"""A service's live version on its way to the clients. It travels as a global model of one tensor of bytes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sdflmq_pso.coordinator.broadcast import links
from sdflmq_pso.coordinator.broadcast.model_broadcast import ModelBroadcast
from sdflmq_pso.coordinator.broadcast.outgoing import OutgoingModel
from sdflmq_pso.coordinator.broadcast.traffic import Traffic
from sdflmq_pso.coordinator.config import CoordinatorConfig
from sdflmq_pso.coordinator.membership.roster import Roster
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.messages import LIVE
from sdflmq_pso.protocol.timers import SWEEP_SECONDS, Timer, Timers
from sdflmq_pso.protocol.transfer.sender import FIRST_PAUSE
from sdflmq_pso.protocol.transfer.window import Window
from sdflmq_pso.protocol.transfer_messages import Credit
from sdflmq_pso.store.live_version import LiveVersion
from sdflmq_pso.tasks.agreement import Agreement
from sdflmq_pso.tensors.codecs import Codec, is_text
from sdflmq_pso.tensors.lossy import Packed
from sdflmq_pso.tensors.weights import Weights


class Delivery:
    """It lasts as long as its version is live, beside any run, so a client that comes later gets it too."""

    def __init__(
        self, version: LiveVersion, id: MessageId, config: CoordinatorConfig, roster: Roster, timers: Timers
    ) -> None:
        self.version = version
        if version.task:
            kind = {key: own for key, own in version.agreed.items() if key == "generated"}
            version = replace(version, agreed=Agreement(version.task).for_clients(version.agreed) | kind)
        self.digest = version.digest()
        content = Weights.of({LIVE: np.frombuffer(version.dump(), np.uint8)})
        codec: Codec = "base64" if is_text(config.settings.codec) else "binary"
        chunk_bytes = links.chunk_bytes(roster.members.values(), content.schema, codec, config)
        outgoing = OutgoingModel(Packed(content, {}), id, codec, chunk_bytes)
        self._broadcast = ModelBroadcast(outgoing, defaultdict(Window), Traffic())
        self._roster, self._timers = roster, timers

    def sends_to(self, name: str) -> bool:
        return self._broadcast.sends_to(name)

    def send(self, names: Iterable[str], now: float) -> list[Publish]:
        """Send it to those of `names` who can take it, unless it is on its way or has arrived."""
        receivers = {}
        for name in names:
            member = self._roster.members[name]
            if LIVE in member.presence.features and name not in self._broadcast.served:
                member.wake(now)
                # A copy, since a broadcast notes on its receivers what holds only for a run's models.
                receivers[name] = replace(member, knows_layout=False, subscribed=False, window=Window())
        if receivers:
            self._timers.advance(Timer.DELIVERY, now + FIRST_PAUSE)
        return self._broadcast.send(receivers, now)

    def credit(self, name: str, credit: Credit, now: float) -> list[Publish]:
        return self._broadcast.credit(name, credit, now)

    def drop(self, name: str, now: float) -> list[Publish]:
        return self._broadcast.drop(name, now)

    def tick(self, now: float) -> list[Publish]:
        effects = self._broadcast.tick(now)
        if not self._broadcast.done:
            due = min(self._broadcast.deadline, now + FIRST_PAUSE)
            self._timers.set(Timer.DELIVERY, max(due, now + SWEEP_SECONDS))
        return effects
