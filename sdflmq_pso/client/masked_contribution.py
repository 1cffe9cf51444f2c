"""Under `--mask`: an update and its metrics leave a client only inside a masked vector."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sdflmq_pso.aggregation.base import Reducer
from sdflmq_pso.aggregation.differences import length
from sdflmq_pso.aggregation.masking import tallies
from sdflmq_pso.aggregation.masking.fixed_point import Encoder, FixedPoint
from sdflmq_pso.aggregation.masking.noise import noisy_exponent, own_deviation
from sdflmq_pso.aggregation.masking.ranges import ROOM, OwnRanges
from sdflmq_pso.aggregation.masking.vector import MaskedVector, ModularSum, vector_schema
from sdflmq_pso.aggregation.outliers import excess
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.contribution import Contribution
from sdflmq_pso.client.global_model import GlobalModel
from sdflmq_pso.client.keyring import Keyring, Subject
from sdflmq_pso.errors import InputError
from sdflmq_pso.metrics import Mean
from sdflmq_pso.protocol.fields import MAX_METRICS
from sdflmq_pso.protocol.messages import Job, Role
from sdflmq_pso.protocol.transfer.collector import Expected

log = logging.getLogger(__name__)

_UNMASKED_PHASES = ("seed", "sync")


class MaskedContribution(Contribution):
    def __init__(self, job: Job, keyring: Keyring) -> None:
        super().__init__(job)
        self._keyring = keyring

    def about(self, update: Update, role: Role, model: GlobalModel) -> dict[str, Any]:
        """A client with nothing to add gives no keys, since it would hide nobody. Noise is something."""
        if role.phase in _UNMASKED_PHASES:
            return {}
        assert model.pipeline
        update, training = self._released(update, role, model), role.phase == "train"
        shapes = tallies.shapes_of(update.metrics)[:MAX_METRICS]
        if not ((self._job.noise or update.examples) if training else shapes):
            return {}
        ranges = None
        if training and not self._job.noise:
            ranges = OwnRanges(Encoder(FixedPoint(model.pipeline.origin), update).ranges)
        keys = self._keyring.create(self._subject(role, model), role, ranges)
        fields = {"keys": keys.public, "metrics": shapes}
        if update.norms and not self._job.clip:
            return fields | {"excess": excess(max(update.norms.values()), length(model.pipeline.model))}
        return fields

    def accepts(self, role: Role) -> bool:
        return role.train_only or role.phase in _UNMASKED_PHASES or role.masking is not None

    def owes_more(self, role: Role) -> bool:
        return not (role.masking and self._keyring.has_unmasked(role.masking.id))

    def outgoing(self, update: Update, role: Role, model: GlobalModel) -> Update:
        if role.phase in _UNMASKED_PHASES or update.failure:
            return update
        job, keys = self._job, self._keyring.find(self._subject(role, model), role)
        assert role.masking
        assert model.pipeline
        masks, exponents, noise = keys.masks(role.masking.shares), role.masking.exponents, None
        released = self._released(update, role, model)
        numbers = tallies.encode(released.examples, released.metrics, role.masking.metrics)
        scheme = FixedPoint(model.pipeline.origin, job.clip if job.noise else None)
        change = Encoder(scheme, released if role.phase == "train" else Update())
        if job.noise:
            exponents = (noisy_exponent(job.noise, keys.clients),)
            noise = (keys.noise_seed, own_deviation(job.noise, keys.clients))
        elif keys.ranges:
            numbers = np.append(numbers, keys.ranges.in_vector(keys.clients).view(np.int64))
            room = np.ldexp(float(ROOM), np.array(exponents, np.int32))
            if len(room) != scheme.groups or (change.ranges > np.minimum(room, keys.ranges.exact)).any():
                raise InputError("its update would overflow the steps that its role names")
        write = partial(change.write, exponents=exponents)
        vector = MaskedVector(write, self._size(role, model), numbers, masks, noise)
        return Update(vector, 1, contributors=update.contributors)

    def sum(self, role: Role, model: GlobalModel) -> tuple[Expected, Reducer]:
        if role.phase in _UNMASKED_PHASES or not role.masking:
            return super().sum(role, model)
        counted = tallies.length(role.masking.metrics) + len(role.masking.exponents)
        schema = vector_schema(self._size(role, model), counted)
        return Expected(schema, role.codec, role.chunk_bytes), ModularSum(schema)

    def _size(self, role: Role, model: GlobalModel) -> int:
        return model.schema.size if role.phase == "train" else 0

    def _subject(self, role: Role, model: GlobalModel) -> Subject:
        """An evaluation of the same weights gives the same figures, in whichever round it is asked for."""
        assert model.pipeline
        if role.phase == "train":
            return self._job.run, self._job.trial, role.id.round
        return self._job.run, role.phase, model.pipeline.model.digest()

    def _released(self, update: Update, role: Role, model: GlobalModel) -> Update:
        """What goes under the masks."""
        if self._job.noise:
            # Epsilon covers only the noised change. Examples, metrics and even an error would be exact.
            try:
                return Update(super().outgoing(update, role, model).weights)
            except InputError as error:
                log.warning("round %d gets no change from this client: %s", role.id.round, error)
                return Update()
        update = super().outgoing(update, role, model)
        # Only the share of the clients that were cut down can be told, and not who they are.
        bounds = {
            "clipped_share": (self._job.clip, update.clipped),
            "capped_share": (self._job.max_examples, update.capped),
        }
        shares = {
            name: Mean(len(cut), 1) for name, (bound, cut) in bounds.items() if bound and update.weights
        }
        return replace(update, metrics=update.metrics | shares)
