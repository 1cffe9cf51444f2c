"""The sum of one attempt at one node of the tree. The coordinator is the node above the root."""

from collections.abc import Callable, Mapping

from sdflmq_pso.aggregation.mean import RunningMean
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import Metric, pool
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.messages import MAX_EXAMPLES, Chunk, Offer, contributors_hash, from_tallies
from sdflmq_pso.protocol.transfer import Receiver, chunk_spans
from sdflmq_pso.tensors.codecs import Codec
from sdflmq_pso.tensors.schema import Schema, Span
from sdflmq_pso.tensors.weights import Array, FiniteCheck, Weights

# With a window each, this many senders stay far below the 1,000 messages that Mosquitto queues.
MAX_OPEN_TRANSFERS = 16


class Collector:
    """Folds the parts of `senders` as they come. After an `InputError` it is spoilt for good.

    Each sender comes with the `roll` of whom its part must list, so nobody counts twice or goes missing.
    """

    def __init__(
        self,
        senders: Mapping[str, str],
        *,
        schema: Schema,
        finite_check: FiniteCheck | None,
        base: Weights | None,
        codec: Codec,
        chunk_bytes: int,
        incarnation: str,
        reply_to: Callable[[str], str],
    ) -> None:
        self.waiting = set(senders)
        self._rolls, self._base = senders, base
        self._schema, self._finite_check, self._cut = schema, finite_check, (codec, chunk_bytes)
        self._incarnation, self._reply_to = incarnation, reply_to
        self._intakes: dict[str, Receiver] = {}
        self._queued: dict[str, Offer] = {}
        self._open = 0
        self._mean = RunningMean(schema)
        self._examples = 0
        self._metrics: dict[str, Metric] = {}
        self._contributors: set[str] = set()

    def result(self) -> Update:
        assert not self.waiting, "half a sum must never leave"
        weights = self._mean.weights if self._examples else None
        return Update(weights, self._examples, self._metrics, tuple(sorted(self._contributors)))

    def add_own(self, name: str, part: Update) -> None:
        self._count(part)
        if part.weights:
            for span in chunk_spans(self._schema, *self._cut):
                self._mean.fold(span, part.weights[span], part.examples)
        self.waiting.remove(name)

    def offer(self, sender: str, offer: Offer) -> list[Publish]:
        if sender in self._intakes:
            return [] if sender in self._queued else self._intakes[sender].answer(offer)
        if sender not in self.waiting:
            return []
        if contributors_hash(offer.contributors) != self._rolls[sender]:
            raise InputError("its sum does not list the clients below it")
        if offer.examples > MAX_EXAMPLES * len(offer.contributors):
            raise InputError(f"it claims more than {MAX_EXAMPLES:,} examples a client")
        if (offer.examples > 0) != (offer.manifest is not None):
            raise InputError("an update must have both examples and weights, or neither")
        if offer.manifest and (offer.manifest.codec, offer.manifest.chunk_bytes) != self._cut:
            raise InputError("the update is not cut into chunks as its role says")

        finite_check, mean = self._finite_check, self._mean

        # It does not hold this object, so that an abandoned sum is freed without the garbage collector.
        def sink(span: Span, values: Array) -> None:
            if finite_check:
                finite_check.check(span, values)
            mean.fold(span, values, offer.examples)

        reply = self._reply_to(sender)
        intake = Receiver(
            offer, self._schema, sink, base=self._base, incarnation=self._incarnation, reply=reply
        )
        self._count(Update(None, offer.examples, from_tallies(offer.metrics), offer.contributors))
        self._intakes[sender] = intake
        if intake.done:
            self.waiting.remove(sender)
            return intake.answer(offer)
        self._queued[sender] = offer
        return self._admit()

    def chunk(self, sender: str, chunk: Chunk) -> list[Publish]:
        if sender not in self._intakes or sender not in self.waiting or sender in self._queued:
            return []
        credits = self._intakes[sender].take(chunk)
        if self._intakes[sender].done:
            self.waiting.remove(sender)
            self._open -= 1
        return credits + self._admit()

    def _admit(self) -> list[Publish]:
        if not self._queued or self._open == MAX_OPEN_TRANSFERS:
            return []
        self._open += 1
        sender = next(iter(self._queued))
        return self._intakes[sender].answer(self._queued.pop(sender))

    def _count(self, part: Update) -> None:
        self._metrics = pool([self._metrics, part.metrics])
        self._examples += part.examples
        self._contributors.update(part.contributors)
