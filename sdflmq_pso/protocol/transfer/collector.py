"""The sum of one attempt at one node of the tree. The coordinator is the node above the roots."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from sdflmq_pso.aggregation.base import Reducer
from sdflmq_pso.aggregation.bounds import Bounds, NormCheck
from sdflmq_pso.aggregation.metric_pool import MetricPool, OddMetric
from sdflmq_pso.aggregation.pipeline import Pipeline
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.fields import MAX_EXAMPLES
from sdflmq_pso.protocol.messages import Phase
from sdflmq_pso.protocol.transfer.chunks import chunk_spans
from sdflmq_pso.protocol.transfer.compact import receiver_for
from sdflmq_pso.protocol.transfer.receiver import Receiver, Sink
from sdflmq_pso.protocol.transfer_messages import Chunk, Credit, Offer, contributors_hash
from sdflmq_pso.tensors.codecs import Codec, exact
from sdflmq_pso.tensors.schema import Schema, Span
from sdflmq_pso.tensors.weights import Array, FiniteCheck, Weights

# With a full credit each, this many senders stay below the 1,000 messages that Mosquitto queues.
MAX_OPEN_TRANSFERS = 16


@dataclass(frozen=True)
class Expected:
    """What every update of an attempt has to be like. `base` is what an update without any change is."""

    schema: Schema
    codec: Codec
    chunk_bytes: int
    finite_check: FiniteCheck | None = None
    base: Weights | None = None
    # Whether each client's own figures are kept beside the pooled ones.
    by_client: bool = False
    bounds: Bounds = field(default_factory=Bounds)

    @classmethod
    def of(
        cls, phase: Phase, schema: Schema, codec: Codec, chunk_bytes: int, pipeline: Pipeline | None
    ) -> Self:
        """For a sum without masks."""
        if phase != "train" or not pipeline:
            return cls(schema, codec, chunk_bytes, by_client=phase in ("validation", "test"))
        return cls(schema, codec, chunk_bytes, pipeline.finite_check, pipeline.origin, bounds=pipeline.bounds)


class Collector:
    """Folds the updates of `senders` as they come. After an `InputError` it is spoilt for good.

    Each sender comes with the hash of whom its update must list, so nobody counts twice or goes missing.
    """

    def __init__(
        self,
        senders: Mapping[str, str],
        expected: Expected,
        reducer: Reducer,
        *,
        session: str,
        reply_to: Callable[[str], str],
        max_open: int = MAX_OPEN_TRANSFERS,
    ) -> None:
        # The senders whose update is not whole yet. `unheard` are those whose offer has not come either.
        self.waiting, self.unheard = set(senders), set(senders)
        # Offers that wait for one of the open transfers to end.
        self.queued: dict[str, Offer] = {}
        self.receivers: dict[str, Receiver] = {}
        self._hashes, self._expected, self._reducer = senders, expected, reducer
        self._session, self._reply_to, self._max_open = session, reply_to, max_open
        self._open: set[str] = set()
        self._examples = 0
        self._metrics = MetricPool(expected.by_client)
        self._contributors: set[str] = set()
        self._counts: dict[str, int] = {}
        self._norms: dict[str, float] = {}
        self._clipped: set[str] = set()
        self._capped: set[str] = set()

    def complete(self, chunks: int) -> int:
        """How many of the sum's first `chunks` chunks hold every update."""
        if self.unheard:
            return 0
        return min((self.receivers[name].complete for name in self.waiting), default=chunks)

    def keeps_waiting(self, sender: str) -> bool:
        """Whether it is this party, and not the sender, that holds the transfer up."""
        return sender in self.queued

    def total(self) -> Update:
        """Its weights are final only as far as `complete` says."""
        assert not self.unheard
        weights = self._reducer.weights if self._examples else None
        metrics, odd = self._metrics.pooled()
        return Update(
            weights,
            self._examples,
            metrics,
            tuple(sorted(self._contributors)),
            odd_metrics=odd,
            clients=self._metrics.clients,
            counts=self._counts,
            norms=self._norms,
            clipped=tuple(sorted(self._clipped)),
            capped=tuple(sorted(self._capped)),
        )

    def add_own(self, name: str, update: Update) -> None:
        self._count(name, update)
        if update.weights:
            expected = self._expected
            for span in chunk_spans(expected.schema, expected.codec, expected.chunk_bytes):
                self._reducer.fold(span, update.weights[span], update.examples)
        self.waiting.remove(name)

    def receive(self, sender: str, message: Offer | Chunk) -> list[Publish]:
        receiver = self.receivers.get(sender)
        if isinstance(message, Offer):
            if not receiver and sender in self.unheard:
                receiver = self._begin(sender, message)
            if sender in self.waiting and sender not in self._open:
                self.queued[sender] = message
            credit = receiver.answer(message) if receiver else None
        else:
            credit = receiver.take(message) if receiver else None
        if receiver and receiver.done:
            self.waiting.discard(sender)
            self._open.discard(sender)
            self.queued.pop(sender, None)
        effects = [self._reply(sender, credit)] if credit and sender not in self.queued else []
        while self.queued and len(self._open) < self._max_open:
            self._open.add(name := next(iter(self.queued)))
            effects.append(self._reply(name, self.receivers[name].answer(self.queued.pop(name))))
        return effects

    def resume(self) -> list[Publish]:
        """This party has reconnected, and may have missed chunks."""
        return [self._reply(name, self.receivers[name].credit()) for name in sorted(self._open)]

    def _reply(self, sender: str, credit: Credit) -> Publish:
        return Publish(self._reply_to(sender), credit, qos=0)

    def _fold_for(self, sender: str, examples: int) -> Sink:
        return partial(self._reducer.fold, examples=examples)

    def _begin(self, sender: str, offer: Offer) -> Receiver:
        expected, manifest = self._expected, offer.manifest
        if contributors_hash(offer.contributors) != self._hashes[sender]:
            raise InputError("its sum does not list the clients below it")
        most = min(MAX_EXAMPLES, expected.bounds.max_examples or MAX_EXAMPLES)
        if offer.examples > most * len(offer.contributors):
            raise InputError(f"it claims more than {most:,} examples a client")
        if (offer.examples > 0) != (manifest is not None):
            raise InputError("an update must have both examples and weights, or neither")
        if manifest and (manifest.codec, manifest.chunk_bytes) != (expected.codec, expected.chunk_bytes):
            raise InputError("the update is not cut into chunks as its role says")

        finite_check, fold = expected.finite_check, self._fold_for(sender, offer.examples)
        clip, lossy = expected.bounds.clip, expected.codec != exact(expected.codec)
        norm_check = NormCheck(clip, expected.base, lossy=lossy) if clip and expected.base else None

        # The sink must not refer to `self`: a cycle would keep an abandoned sum in memory.
        def sink(span: Span, values: Array) -> None:
            if finite_check:
                finite_check.check(span, values)
            if norm_check:
                norm_check.check(span, values)
            fold(span, values)

        receiver = receiver_for(offer, expected.schema, sink, base=expected.base, session=self._session)
        self._count(sender, _announced(offer))
        self.receivers[sender] = receiver
        return receiver

    def _count(self, sender: str, update: Update) -> None:
        self._metrics.add(update.contributors, update.metrics, update.odd_metrics, update.clients)
        self._examples += update.examples
        self._contributors.update(update.contributors)
        below = set(update.contributors)
        self._counts |= dict.fromkeys(below, update.examples) if len(below) == 1 else update.counts
        self._norms |= update.norms
        self._clipped |= below.intersection(update.clipped)
        self._capped |= below.intersection(update.capped)
        self.unheard.remove(sender)


def _announced(offer: Offer) -> Update:
    """All of an update but its weights."""
    counts = dict(zip(offer.contributors, offer.counts, strict=False))
    return Update(
        None,
        offer.examples,
        {name: tally.metric() for name, tally in offer.metrics.items()},
        offer.contributors,
        odd_metrics=tuple(OddMetric(one.name, one.tally.metric(), one.clients) for one in offer.odd_metrics),
        clients=offer.clients,
        counts=counts if sum(counts.values()) <= offer.examples else {},
        norms=dict(zip(offer.contributors, offer.norms, strict=False)),
        clipped=offer.clipped,
        capped=offer.capped,
    )
