"""Error feedback for the lossy codecs: what rounding kept out of one committed round goes into the next."""

from dataclasses import replace

import numpy as np

from sdflmq_pso.protocol.messages import Offer, Role, Stamp
from sdflmq_pso.protocol.transfer import Part, chunk_spans
from sdflmq_pso.tensors import lossy
from sdflmq_pso.tensors.weights import Weights


class Feedback:
    """The debt is an error times its examples. So it is right under any role, whatever the subtree's size.

    An attempt's error replaces the debt only once a global model says that it was made from that attempt.
    """

    def __init__(self) -> None:
        self._debt: Weights | None = None
        self._pending: tuple[Stamp, Weights] | None = None

    def pack(self, part: Part, base: Weights, role: Role) -> Part:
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
        self._pending = (role.stamp, owed)
        return replace(part, weights=packed.weights, bodies=packed.bodies)

    def settle(self, model: Offer) -> None:
        if self._pending:
            (stamp, error), self._pending = self._pending, None
            if model.made_from == stamp.turn:
                self._debt = error
            elif model.stamp.round != stamp.round:
                # The model that would have told was missed. Paying twice is worse than not paying.
                self._debt = None
