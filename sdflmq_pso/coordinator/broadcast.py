"""A global model on its way to the clients."""

from collections.abc import Iterable
from functools import partial

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.messages import Credit, MessageId
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.protocol.transfer import Sender
from sdflmq_pso.tensors import codecs


class ModelBroadcast:
    """It is published once. If that is as differences, whoever lacks the model before gets it whole."""

    def __init__(
        self,
        part: Update,
        id: MessageId,
        before: "ModelBroadcast | None",
        *,
        topics: Topics,
        incarnation: str,
        codec: codecs.Codec,
        chunk_bytes: int,
        made_from: int | None,
    ) -> None:
        self.id = id
        outflow = partial(
            Sender,
            incarnation=incarnation,
            chunk_bytes=chunk_bytes,
            topic=topics.model,
            topic_of=lambda name: topics.inbox(name, COORDINATOR),
            made_from=made_from,
        )
        self._holders: set[str] | None = None
        if part.bodies and before:
            self._holders = before.served
            again = id.model_copy(update={"attempt": 1})
            self._flows = [
                outflow(part, id=id, codec=codec, base=before.id.sequence),
                outflow(Update(part.weights), id=again, codec="binary"),
            ]
        else:
            self._flows = [outflow(Update(part.weights), id=id, codec=codecs.exact(codec))]

    @property
    def done(self) -> bool:
        return all(flow.done for flow in self._flows)

    @property
    def served(self) -> set[str]:
        return {name for flow in self._flows for name in flow.served}

    def start(self, names: Iterable[str], now: float) -> list[Publish]:
        return self._flows[0].start([n for n in names if self._holders is None or n in self._holders], now)

    def add(self, name: str, now: float) -> list[Publish]:
        return [] if name in self._flows[0] else self._flows[-1].add(name, now)

    def drop(self, name: str) -> list[Publish]:
        return [effect for flow in self._flows for effect in flow.drop(name)]

    def credit(self, name: str, credit: Credit, now: float) -> list[Publish]:
        return [effect for flow in self._flows for effect in flow.credit(name, credit, now)]

    def tick(self, now: float) -> list[Publish]:
        return [effect for flow in self._flows for effect in flow.tick(now)]
