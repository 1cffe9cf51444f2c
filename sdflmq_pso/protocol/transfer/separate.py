"""The coordinator's end of an attempt whose updates go to a robust rule, and not into one sum."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import cast

from sdflmq_pso.aggregation.base import Reducer
from sdflmq_pso.aggregation.robust.base import Combiner
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.transfer.collector import Collector, Expected
from sdflmq_pso.protocol.transfer.receiver import Sink
from sdflmq_pso.protocol.transfer_messages import Chunk, Credit, Offer

# What the roots together may send ahead of the slowest one, if the rule works chunk by chunk.
AHEAD_BYTES, FEWEST_AHEAD = 32_000_000, 2


class SeparateCollector(Collector):
    """A chunk takes memory until every root has sent it. So the roots get credit only up to a common limit.

    The limit is two `step`s ahead of the slowest root at most, and moves on when all have passed the first.
    """

    def __init__(
        self,
        senders: Mapping[str, str],
        expected: Expected,
        combiner: Combiner,
        *,
        session: str,
        reply_to: Callable[[str], str],
        max_open: int,
    ) -> None:
        size = sum(values.nbytes for values in combiner.origin.pools.values())
        self._in_step = combiner.chunkwise and size * len(senders) > AHEAD_BYTES
        # Roots in step all wait for each other, so none may be queued.
        most = len(senders) if self._in_step else max_open
        # Only the reducer's `weights` are used, since `_fold_for` takes the place of its `fold`.
        reducer = cast(Reducer, combiner)
        super().__init__(senders, expected, reducer, session=session, reply_to=reply_to, max_open=most)
        self._combiner = combiner
        self._step = max(FEWEST_AHEAD, AHEAD_BYTES // (len(senders) * expected.chunk_bytes)) // 2
        self._limit = 2 * self._step
        self._behind = set(senders)

    def keeps_waiting(self, sender: str) -> bool:
        receiver = self.receivers.get(sender)
        at_limit = self._in_step and receiver is not None and receiver.complete >= self._limit
        return at_limit or super().keeps_waiting(sender)

    def receive(self, sender: str, message: Offer | Chunk) -> list[Publish]:
        effects, limit = super().receive(sender, message), self._limit
        if self._in_step and not self._is_behind(sender):
            self._behind.discard(sender)
        while self.waiting and not self._behind:
            self._limit += self._step
            self._behind = set(filter(self._is_behind, self.waiting))
        return effects + (self.resume() if self._limit > limit else [])

    def _is_behind(self, sender: str) -> bool:
        receiver = self.receivers.get(sender)
        return not receiver or (not receiver.done and receiver.complete < self._limit - self._step)

    def _fold_for(self, sender: str, examples: int) -> Sink:
        self._combiner.announce(sender, examples)
        return partial(self._combiner.take, sender)

    def _reply(self, sender: str, credit: Credit) -> Publish:
        if self._in_step and credit.upto > self._limit:
            credit = credit.model_copy(update={"upto": self._limit})
        return super()._reply(sender, credit)
