"""Error feedback for the lossy codecs: what rounding kept out of one committed round goes into the next."""

import numpy as np

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.protocol.fields import MessageId
from sdflmq_pso.protocol.messages import Role
from sdflmq_pso.protocol.transfer.chunks import Pack
from sdflmq_pso.tensors.lossy import Packer
from sdflmq_pso.tensors.schema import Span
from sdflmq_pso.tensors.weights import Array, Weights


class ErrorFeedback:
    """The debt is an error times its examples. So it is right under any role, whatever the subtree's size.

    An attempt's error replaces the debt only once a later role says that the attempt was committed.
    """

    def __init__(self, *, repays: bool = True) -> None:
        self._repays = repays
        self._debt: Weights | None = None
        self._pending: tuple[MessageId, Weights] | None = None

    def packer(self, update: Update, base: Weights, role: Role) -> Pack:
        self._settle(role)
        weights, examples, debt = update.weights, update.examples, self._debt
        assert weights
        packer, errors = Packer(base, role.codec), Weights.zeros(base.schema)
        self._pending = (role.id, errors)

        def pack(span: Span) -> tuple[bytes, Array]:
            with np.errstate(all="ignore"):
                owed = debt[span] / examples if debt else None
                body, sent = packer.pack(span, weights[span], owed)
                error = (weights[span] - sent if owed is None else weights[span] + owed - sent) * examples
            errors[span][:] = np.where(np.isfinite(error), error, 0)
            return body, sent

        return pack

    def _settle(self, role: Role) -> None:
        if not self._pending or self._pending[0].round == role.id.round:
            return
        attempt, error = self._pending
        if role.committed == attempt.sequence:
            self._debt = error if self._repays else None
        elif role.committed is None:
            # The coordinator has forgotten this client. Paying twice is worse than not paying.
            self._debt = None
