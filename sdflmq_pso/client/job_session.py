"""A client's share in one job: the global model that it holds, the parts that it keeps, and its role."""

import logging
from dataclasses import replace

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.commands import Command, Done, Load, Prepare, Prepared, Work, Worked
from sdflmq_pso.client.download import Download
from sdflmq_pso.client.error_feedback import ErrorFeedback
from sdflmq_pso.client.tree_node import TreeNode
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.messages import MAX_MEMBERS, Chunk, Credit, Job, Offer, Phase, Readiness, Role
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.tensors.codecs import exact
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import FiniteCheck, Weights

log = logging.getLogger(__name__)


class JobSession:
    def __init__(self, name: str, incarnation: str, topics: Topics, job: Job) -> None:
        self.job = job
        self.readiness: Readiness | None = None
        self.role: Role | None = None
        self.node: TreeNode | None = None
        # The round after which the held global model was made, if it is the newest that was offered.
        self.model_round: int | None = None
        self._name, self._incarnation, self._topics = name, incarnation, topics
        self._schema: Schema | None = None
        self._download: Download | None = None
        self._model: int | None = None
        self._finite_check: FiniteCheck | None = None
        # The global model stays only until it is loaded, so a small device holds one copy less.
        self._unloaded: Weights | None = None
        # Only a lossy codec needs it longer: here it is with its sequence.
        self._base: tuple[int, Weights] | None = None
        self._feedback = ErrorFeedback()
        # Parts are kept until the next global model, so that a retry needs no new training.
        self._kept: dict[tuple[int | None, Phase], Update] = {}
        self._ordered: tuple[int | None, Phase] | None = None
        # A child may get its role, and make its offer, before this client is ready for it.
        self._early: dict[str, Offer] = {}

    def next_command(self) -> Command | None:
        if not self.readiness:
            return Prepare(self.job)
        if load := self.pending_load():
            return load
        if self.node and self.node.lacks_own_part:
            self._ordered = (self.node.role.model, self.node.role.phase)
            return Work(self.node.role.phase, self.node.role.id.round)
        return None

    def pending_load(self) -> Load | None:
        if not self._unloaded:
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
        if not self.job.covers(role.id) or (self.role and role.id.sequence <= self.role.id.sequence):
            return []
        self.role, self.node = role, None
        return self._advance(now)

    def receive(self, sender: str, message: Offer | Chunk | Credit, now: float) -> list[Publish]:
        id = message.header.id if isinstance(message, Chunk) else message.id
        if not (self.job.covers(id) and self._schema):
            return []
        if isinstance(message, Credit):
            return self.node.credit(sender, message, now) if self.node else []
        if sender == COORDINATOR:
            try:
                return self._receive_model(message, self._schema) + self._advance(now)
            except InputError as error:
                # The coordinator repeats its offer, which starts the download afresh.
                log.warning("%s: dropped a damaged global model: %s", self._name, error)
                self._download = None
                return []
        if self.node and id == self.node.role.id:
            return self.node.receive(sender, message, now)
        if isinstance(message, Offer) and len(self._early) < MAX_MEMBERS:
            self._early[sender] = message
        return []

    def _receive_model(self, message: Offer | Chunk, schema: Schema) -> list[Publish]:
        if isinstance(message, Offer) and (not self._download or self._download.yields_to(message)):
            self._begin_download(message, schema)
        if not (download := self._download):
            return []
        credits = download.receive(message)
        if weights := download.collect():
            self._model, self.model_round = download.id.sequence, download.id.round
            self._unloaded, self._finite_check = weights, FiniteCheck(weights)
            if self.job.codec != exact(self.job.codec):
                self._base = (self._model, weights)
        return credits

    def _begin_download(self, offer: Offer, schema: Schema) -> None:
        sequence, base = self._base or (None, None)
        if not offer.manifest or offer.manifest.base not in (None, sequence):
            return
        self._model = self.model_round = self.node = self._finite_check = self._unloaded = None
        self._kept.clear()
        self._feedback.settle(offer)
        reply = self._topics.inbox(COORDINATOR, self._name)
        self._download = Download(offer, schema, base, incarnation=self._incarnation, reply=reply)

    def _advance(self, now: float) -> list[Publish]:
        role, effects = self.role, []
        # While a download lasts there is no model, which must not bring the role in `seed` back to life.
        if not (role and self._schema and role.model == self._model) or (self._download and not role.model):
            return []
        if not self.node:
            base = self._base[1] if self._base else None
            self.node = TreeNode(
                self._name, self._topics, role, self._schema, self._finite_check, base, self._feedback
            )
            early, self._early = self._early, {}
            for sender, offer in early.items():
                if offer.id == role.id:
                    effects += self.node.receive(sender, offer, now)
        if self.node.lacks_own_part and (part := self._kept.get((role.model, role.phase))):
            effects += self.node.contribute(part, now)
        return effects
