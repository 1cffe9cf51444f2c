"""Error feedback for the lossy codecs: what rounding kept out of one committed round goes into the next."""

from typing import NamedTuple

import numpy as np

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.protocol.messages import Role
from sdflmq_pso.protocol.transfer.chunks import Chunks
from sdflmq_pso.protocol.transfer.compact import CompactChunks
from sdflmq_pso.tensors.compact.encoder import compact, effort_for
from sdflmq_pso.tensors.lossy import Packer
from sdflmq_pso.tensors.schema import Span
from sdflmq_pso.tensors.weights import Array, Weights

# A remainder weighs at most this many times all examples of the round that repays it. Otherwise a small
# client that once aggregated large ones would throw the model far off in a round without those.
MOST_REPAID = 2


class _Remainder(NamedTuple):
    """What a sum over so many `examples` lacked. With that weight it is right under any later role."""

    values: Weights
    examples: int


class ErrorFeedback:
    """An attempt's remainder replaces the one before only if the next role says that it was committed."""

    def __init__(self) -> None:
        self._remainder: _Remainder | None = None
        self._pending: tuple[int, _Remainder] | None = None

    def settle(self, role: Role) -> None:
        """Call this for each new role."""
        if role.committed is None:
            self._remainder = None  # It is of another job.
        elif self._pending and self._pending[0] == role.committed:
            self._remainder = self._pending[1]
        self._pending = None

    def chunks(self, update: Update, base: Weights, role: Role, clip: float | None) -> Chunks:
        """The update as its rounded difference from `base`, with what is owed, and no longer than `clip`."""
        weights, owed, share = update.weights, None, 1.0
        assert weights
        if self._remainder and self._remainder.values.schema == base.schema:
            owed, examples = self._remainder
            if role.round_examples is not None:
                examples = min(examples, MOST_REPAID * max(role.round_examples, update.examples))
            share = examples / update.examples
        if role.codec == "compact":
            effort = (role.effort or 1) * effort_for(len(update.contributors))
            packed = compact(weights, base, effort, owed, share, clip)
            self._pending = (role.id.sequence, _Remainder(packed.remainder, update.examples))
            return CompactChunks(packed.payload, base.schema, role.id, role.chunk_bytes)
        packer, errors = Packer(base, role.codec), Weights.zeros(base.schema)
        self._pending = (role.id.sequence, _Remainder(errors, update.examples))

        # These codecs pack a chunk before they know the update's length, so they repay nothing under a bound.
        def pack(span: Span) -> tuple[bytes, Array]:
            with np.errstate(all="ignore"):
                extra = share * owed[span] if owed and not clip else None
                body, sent = packer.pack(span, weights[span], extra)
                error = weights[span] - sent if extra is None else weights[span] + extra - sent
            errors[span][:] = np.where(np.isfinite(error), error, 0)
            return body, sent

        return Chunks(weights, role.id, role.codec, role.chunk_bytes, pack)
