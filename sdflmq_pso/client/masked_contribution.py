"""Under `--mask`: an update and its metrics leave a client only inside a masked vector."""

import math
from typing import Any

from sdflmq_pso.aggregation.base import Reducer
from sdflmq_pso.aggregation.bounds import Bounds
from sdflmq_pso.aggregation.masking import tallies
from sdflmq_pso.aggregation.masking.fixed_point import SCALE, Encoder, FixedPoint
from sdflmq_pso.aggregation.masking.vector import MaskedVector, ModularSum, vector_schema
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.contribution import Contribution
from sdflmq_pso.client.global_model import GlobalModel
from sdflmq_pso.client.keyring import Keyring
from sdflmq_pso.metrics import Mean, Metric
from sdflmq_pso.protocol.collector import Expected
from sdflmq_pso.protocol.fields import MAX_METRICS
from sdflmq_pso.protocol.messages import Job, Role

_OPEN_PHASES = ("seed", "sync")


class MaskedContribution(Contribution):
    hides = True

    def __init__(self, job: Job, keyring: Keyring) -> None:
        super().__init__(job)
        self.uses_model, self._job, self._keyring = True, job, keyring

    def about(self, update: Update, role: Role, model: GlobalModel) -> dict[str, Any]:
        if role.phase in _OPEN_PHASES:
            return {}
        if update.weights and model.finite_check:
            model.finite_check.check_all(update.weights)
        shapes = tallies.shapes_of(self._metrics(update, role, clipped=False, capped=False))
        return {"keys": self._keyring.create(self._job, role).public, "metrics": shapes[:MAX_METRICS]}

    def ready(self, role: Role) -> bool:
        return role.hold or role.phase in _OPEN_PHASES or role.masking is not None

    def owes_more(self, role: Role) -> bool:
        return not (role.masking and self._keyring.has_opened(role.masking.id))

    def outgoing(self, update: Update, role: Role, model: GlobalModel) -> Update:
        if role.phase in _OPEN_PHASES or update.failure:
            return update
        job, masking, keys = self._job, role.masking, self._keyring.find(job=self._job, role=role)
        assert masking
        assert model.kept
        masks, change, noise = keys.masks(masking.shares), None, None
        update = Bounds(max_examples=job.max_examples).limit(update, None)
        if role.phase == "train":
            change = Encoder(FixedPoint(model.kept, job.clip, private=bool(job.noise)), update)
            change.check_range(keys.clients)
            if job.noise:
                # Even the smallest sum that may be opened has all of the noise.
                noise = (keys.noise_seed, job.noise * SCALE / math.sqrt(keys.quorums.fewest))
        metrics = self._metrics(
            update, role, clipped=bool(change and change.clipped), capped=bool(update.capped)
        )
        numbers = tallies.encode(update.examples, metrics, masking.metrics)
        vector = MaskedVector(change, self._size(role, model), numbers, masks, noise)
        return Update(vector, 1, contributors=update.contributors)

    def sum(self, role: Role, model: GlobalModel) -> tuple[Expected, Reducer]:
        if role.phase in _OPEN_PHASES or not role.masking:
            return super().sum(role, model)
        schema = vector_schema(self._size(role, model) + tallies.length(role.masking.metrics))
        return Expected(schema, role.codec, role.chunk_bytes), ModularSum(schema)

    def _size(self, role: Role, model: GlobalModel) -> int:
        return model.schema.size if role.phase == "train" else 0

    def _metrics(self, update: Update, role: Role, *, clipped: bool, capped: bool) -> dict[str, Metric]:
        """Only the share of the clients that were cut down can be told, and not who they are."""
        bounds = {
            "clipped_share": (self._job.clip, clipped),
            "capped_share": (self._job.max_examples, capped),
        }
        shares = {
            name: Mean(cut, 1) for name, (bound, cut) in bounds.items() if bound and role.phase == "train"
        }
        return update.metrics | shares
