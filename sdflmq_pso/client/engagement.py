"""A client's share in one job: the global model that it holds, the parts that it keeps, and its role."""

import logging
from dataclasses import replace

from sdflmq_pso.client.duty import Duty
from sdflmq_pso.client.orders import Done, Load, Order, Prepare, Prepared, Work, Worked
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.messages import MAX_MEMBERS, Chunk, Credit, Job, Offer, Phase, Readiness, Role
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.protocol.transfer import Intake, Part
from sdflmq_pso.tensors.schema import Schema, Span
from sdflmq_pso.tensors.weights import Array, Screen, Weights

log = logging.getLogger(__name__)


class Engagement:
    def __init__(self, name: str, incarnation: str, topics: Topics, job: Job) -> None:
        self.job = job
        self.readiness: Readiness | None = None
        self.role: Role | None = None
        self.duty: Duty | None = None
        # The round after which the held global model was made, if it is the newest that was offered.
        self.model_round: int | None = None
        self._name, self._incarnation, self._topics = name, incarnation, topics
        self._schema: Schema | None = None
        self._download: Intake | None = None
        self._model: int | None = None
        self._screen: Screen | None = None
        # The global model stays only until it is loaded, so a small device holds one copy less.
        self._unloaded: Weights | None = None
        # Parts are kept until the next global model, so that a retry needs no new training.
        self._kept: dict[tuple[int | None, Phase], Part] = {}
        self._ordered: tuple[int | None, Phase] | None = None
        # A child may get its role, and make its offer, before this client is ready for it.
        self._early: dict[str, Offer] = {}

    def next_order(self) -> Order | None:
        if not self.readiness:
            return Prepare(self.job)
        if load := self.pending_load():
            return load
        if self.duty and self.duty.lacks_own_part:
            self._ordered = (self.duty.role.model, self.duty.role.phase)
            return Work(self.duty.role.phase, self.duty.role.stamp.round)
        return None

    def pending_load(self) -> Load | None:
        if self._model is None or not self._unloaded:
            return None
        weights, self._unloaded = self._unloaded, None
        return Load(weights)

    def done(self, result: Done, now: float) -> list[Publish]:
        if isinstance(result, Prepared):
            self._schema, job = result.schema, self.job
            tensors = result.schema.specs if result.schema else None
            self.readiness = Readiness(
                run=job.run,
                epoch=job.epoch,
                job=job.number,
                survey=result.survey,
                tensors=tensors,
                failure=result.failure,
            )
        elif isinstance(result, Worked) and self._ordered and self._ordered[0] == self._model:
            self._kept[self._ordered] = replace(result.part, contributors=(self._name,))
        return self._advance(now)

    def take_role(self, role: Role, now: float) -> list[Publish]:
        if not self.job.covers(role.stamp) or (self.role and role.stamp.turn <= self.role.stamp.turn):
            return []
        self.role, self.duty = role, None
        return self._advance(now)

    def receive(self, sender: str, message: Offer | Chunk | Credit, now: float) -> list[Publish]:
        stamp = message.header.stamp if isinstance(message, Chunk) else message.stamp
        if not (self.job.covers(stamp) and self._schema):
            return []
        if isinstance(message, Credit):
            return self.duty.credit(sender, message, now) if self.duty else []
        if sender == COORDINATOR:
            try:
                return self._receive_model(message, self._schema) + self._advance(now)
            except InputError as error:
                # The coordinator repeats its offer, which starts the download afresh.
                log.warning("%s: dropped a damaged global model: %s", self._name, error)
                self._download = None
                return []
        if self.duty and stamp == self.duty.role.stamp:
            return self.duty.receive(sender, message, now)
        if isinstance(message, Offer) and len(self._early) < MAX_MEMBERS:
            self._early[sender] = message
        return []

    def _receive_model(self, message: Offer | Chunk, schema: Schema) -> list[Publish]:
        if isinstance(message, Chunk):
            credits = self._download.take(message) if self._download else []
        elif self._download and message.stamp.turn <= self._download.offer.stamp.turn:
            credits = self._download.answer(message) if message.stamp == self._download.offer.stamp else []
        elif message.manifest:
            reply = self._topics.inbox(COORDINATOR, self._name)
            self._download = Intake(message, schema, self._store, incarnation=self._incarnation, reply=reply)
            self._model = self.model_round = self.duty = self._screen = None
            self._kept.clear()
            self._unloaded = Weights.zeros(schema)
            credits = self._download.answer(message)
        else:
            return []
        if self._model is None and self._download and self._download.done and self._unloaded:
            self._model, self.model_round = self._download.offer.stamp.turn, self._download.offer.stamp.round
            self._screen = Screen(self._unloaded)
        return credits

    def _store(self, span: Span, values: Array) -> None:
        assert self._unloaded
        self._unloaded[span][:] = values

    def _advance(self, now: float) -> list[Publish]:
        role, effects = self.role, []
        if not (role and self._schema and role.model == self._model):
            return []
        if not self.duty:
            self.duty = Duty(self._name, self._topics, role, self._schema, self._screen)
            early, self._early = self._early, {}
            for sender, offer in early.items():
                if offer.stamp == role.stamp:
                    effects += self.duty.receive(sender, offer, now)
        if self.duty.lacks_own_part and (part := self._kept.get((role.model, role.phase))):
            effects += self.duty.contribute(part, now)
        return effects
