"""Error feedback for the lossy codecs: what rounding kept out of one committed round goes into the next."""

from dataclasses import replace

import numpy as np

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.protocol.messages import MessageId, Offer, Role
from sdflmq_pso.protocol.transfer import chunk_spans
from sdflmq_pso.tensors import lossy
from sdflmq_pso.tensors.weights import Weights


class ErrorFeedback:
    """The debt is an error times its examples. So it is right under any role, whatever the subtree's size.

    An attempt's error replaces the debt only once a global model says that it was made from that attempt.
    """

    def __init__(self) -> None:
        self._debt: Weights | None = None
        self._pending: tuple[MessageId, Weights] | None = None

    def pack(self, part: Update, base: Weights, role: Role) -> Update:
        assert part.weights
        spans = chunk_spans(base.schema, role.codec, role.chunk_bytes)
        owed = Weights.zeros(base.schema)
        for span in spans:
            owed[span][:] = part.weights[span]
            if span.lossy and self._debt:
                owed[span][:] += self._debt[span] / part.examples
        packed = lossy.pack(owed, base, spans, role.codec)
        for span in packed.bodies:
            with np.errstate(all="ignore"):
                error = (owed[span] - packed.weights[span]) * part.examples
            owed[span][:] = np.where(np.isfinite(error), error, 0)
        self._pending = (role.id, owed)
        return replace(part, weights=packed.weights, bodies=packed.bodies)

    def settle(self, model: Offer) -> None:
        if self._pending:
            (id, error), self._pending = self._pending, None
            if model.made_from == id.sequence:
                self._debt = error
            elif model.id.round != id.round:
                # The model that would have told was missed. Paying twice is worse than not paying.
                self._debt = None
