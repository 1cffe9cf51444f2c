"""A client's share in one job: the global model that it holds, the updates that it keeps, and its role."""

from dataclasses import replace
from functools import partial

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.commands import Command, Done, Load, Prepare, Prepared, Work, Worked
from sdflmq_pso.client.contribution import Contribution
from sdflmq_pso.client.error_feedback import ErrorFeedback
from sdflmq_pso.client.global_model import GlobalModel
from sdflmq_pso.client.held_update import HeldUpdate
from sdflmq_pso.client.keyring import Keyring
from sdflmq_pso.client.tree_node import TreeNode
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.fields import MAX_MEMBERS, MessageId
from sdflmq_pso.protocol.messages import (
    MASK,
    STREAMING,
    Chunk,
    Credit,
    Job,
    JobAssignment,
    Offer,
    Phase,
    Role,
)
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.protocol.window import UNASKED_BYTES, UNASKED_CHUNKS, Window
from sdflmq_pso.tensors.codecs import exact
from sdflmq_pso.tensors.weights import Weights


def _contribution(job: Job, keyring: Keyring) -> Contribution:
    if MASK not in job.needs:
        return Contribution(job)
    from sdflmq_pso.client.masked_contribution import MaskedContribution  # It needs `cryptography`.

    return MaskedContribution(job, keyring)


class JobSession:
    def __init__(
        self,
        name: str,
        incarnation: str,
        topics: Topics,
        assignment: JobAssignment,
        window: Window,
        keyring: Keyring,
        undo: Weights | None = None,
    ) -> None:
        self.assignment, self.job = assignment, assignment.job
        self.prepared: Prepared | None = None
        self.model: GlobalModel | None = None
        self.role: Role | None = None
        self.node: TreeNode | HeldUpdate | None = None
        self._name, self._incarnation, self._topics, self._window = name, incarnation, topics, window
        self._contribution = _contribution(self.job, keyring)
        # The global model that the client's own has been trained away from, while that must stay hidden.
        # It is loaded before the next job, which might ask for the client's weights as its first.
        self.undo = undo
        # A debt that is repaid could take an update past the bound.
        self._feedback = ErrorFeedback(repays=not self.job.clip)
        # Updates are kept until the next global model, so that a retry needs no new training.
        self._kept: dict[tuple[int | None, Phase], Update] = {}
        self._commanded: tuple[int | None, Phase] | None = None
        # A child may get its role, and begin to send, before this client is ready for it.
        self._early_offers: dict[str, Offer] = {}
        self._early_chunks: list[tuple[str, Chunk]] = []

    @property
    def owes_update(self) -> bool:
        """Whether it has trained an update that the round would lose if this client left."""
        if not (self.model and (self.model.sequence, "train") in self._kept):
            return False
        if self.role and self._contribution.owes_more(self.role):
            return True
        # Only a streaming parent tells the coordinator that the update is in.
        return not (self.node and self.node.delivered and self.node.role.streaming)

    def next_command(self) -> Command | None:
        if not self.prepared:
            undo, self.undo = self.undo, None
            return Load(undo) if undo else Prepare(self.job)
        if load := self.pending_load():
            return load
        if self.node and self.node.lacks_own_update:
            role = self.node.role
            self._commanded = (role.model, role.phase)
            if self._contribution.hides and role.phase == "train" and self.model:
                self.undo = self.model.kept
            return Work(role.phase, role.id.round, role.config, role.budget)
        return None

    def pending_load(self) -> Load | None:
        if not (self.model and self.model.unloaded):
            return None
        weights, self.model.unloaded, self.undo = self.model.unloaded, None, None
        return Load(weights)

    def done(self, result: Done, now: float) -> list[Publish]:
        if isinstance(result, Prepared):
            self.prepared = result
            if result.schema:
                lossy = self.job.codec != exact(self.job.codec)
                keep = lossy or self._contribution.uses_model or bool(self._topics.site)
                self.model = GlobalModel(
                    self._name, self._incarnation, self._topics, result.schema, keep=keep
                )
        elif (
            isinstance(result, Worked)
            and self.model
            and (key := self._commanded)
            and key[0] == self.model.sequence
        ):
            self._kept[key] = replace(result.update, contributors=(self._name,))
        return self._advance(now)

    def take_role(self, role: Role, now: float) -> list[Publish]:
        if not self.job.covers(role.id) or (self.role and role.id.sequence <= self.role.id.sequence):
            return []
        self.role, self.node = role, None
        return self._advance(now)

    def receive(self, sender: str, message: Offer | Chunk | Credit, now: float) -> list[Publish]:
        id = message.header.id if isinstance(message, Chunk) else message.id
        model, node = self.model, self.node
        if not (self.job.covers(id) and model):
            return []
        if node and id == node.role.id:
            return (
                node.credit(sender, message, now)
                if isinstance(message, Credit)
                else node.receive(sender, message, now)
            )
        if isinstance(message, Credit):
            return model.serve(sender, message)
        if sender == COORDINATOR and self._stays_behind(id):
            return []
        if sender == COORDINATOR and isinstance(message, Offer) and model.begin(message):
            self.node = None
            self._kept.clear()
            self._feedback.settle(message)
        if sender == COORDINATOR or (
            isinstance(message, Chunk) and model.download and id == model.download.id
        ):
            return model.receive(sender, message) + self._advance(now)
        if not self.role or id.sequence >= self.role.id.sequence:
            self._keep_for_later(sender, message)
        return []

    def resume(self) -> list[Publish]:
        """The connection is back, and the transfers go on."""
        download = self.model.download if self.model else None
        return (download.resume() if download else []) + (self.node.resume() if self.node else [])

    def _stays_behind(self, offered: MessageId) -> bool:
        """Whether it has to finish with an earlier model first. Or else a slow client would never finish."""
        role, node = self.role, self.node
        if not (role and role.phase == "train" and offered.sequence > role.id.sequence):
            return False
        if self.model and self.model.download and self.model.download.id.sequence > role.id.sequence:
            return False  # It has finished, and moved on.
        if role.late:
            return not (node and node.delivered)
        return role.hold and not (node and not node.lacks_own_update)

    def _keep_for_later(self, sender: str, message: Offer | Chunk) -> None:
        early = self._early_chunks
        if isinstance(message, Offer):
            if len(self._early_offers) < MAX_MEMBERS:
                self._early_offers[sender] = message
        elif len(early) < UNASKED_CHUNKS and sum(chunk.size for _, chunk in early) < UNASKED_BYTES:
            early.append((sender, message))

    def _advance(self, now: float) -> list[Publish]:
        role, model, effects = self.role, self.model, []
        # While a download lasts there is no model, which must not bring the role in `seed` back to life.
        if not (role and model and role.model == model.sequence) or (model.download and not role.model):
            return []
        if not self.node:
            if not self._contribution.ready(role):
                return []
            self.node = self._take_place(role, model)
            early: list[tuple[str, Offer | Chunk]] = [*self._early_offers.items(), *self._early_chunks]
            self._early_offers, self._early_chunks = {}, []
            for sender, message in early:
                effects += self.receive(sender, message, now)
        if self.node.lacks_own_update and (update := self._kept.get((role.model, role.phase))):
            try:
                if not role.hold:
                    update = self._contribution.outgoing(update, role, model)
                effects += self.node.contribute(update, now)
            except InputError as error:
                effects += self.node.complain(self._name, str(error))
        return effects

    def _take_place(self, role: Role, model: GlobalModel) -> TreeNode | HeldUpdate:
        if role.hold:
            about = partial(self._contribution.about, role=role, model=model)
            return HeldUpdate(self._name, self._topics, role, about)
        return TreeNode(
            self._name,
            self._topics,
            role,
            *self._contribution.sum(role, model),
            self._feedback,
            self._window,
            reports_arrivals=role.phase == "train" and STREAMING in self.assignment.features,
        )
