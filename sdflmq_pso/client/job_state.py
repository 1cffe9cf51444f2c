"""A client's share in one job: the global model that it holds, the updates that it keeps, and its role."""

from dataclasses import replace
from functools import partial

from sdflmq_pso.aggregation.differences import add_remainders
from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.commands import Command, Done, Load, Prepare, Prepared, Work, Worked
from sdflmq_pso.client.contribution import Contribution
from sdflmq_pso.client.download import Download
from sdflmq_pso.client.error_feedback import ErrorFeedback
from sdflmq_pso.client.global_model import GlobalModel
from sdflmq_pso.client.keyring import Keyring
from sdflmq_pso.client.train_only import TrainOnly
from sdflmq_pso.client.tree_node import TreeNode
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.fields import MAX_MEMBERS, MessageId
from sdflmq_pso.protocol.messages import MASK, Job, JobAssignment, Phase, Role
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.protocol.transfer.window import UNASKED_BYTES, UNASKED_CHUNKS, Window
from sdflmq_pso.protocol.transfer_messages import Chunk, Credit, Offer
from sdflmq_pso.tensors import layout
from sdflmq_pso.tensors.compact.first_model import as_seeded
from sdflmq_pso.tensors.weights import Weights

# What an update answers: a global model's sequence number, a phase, and the version that it is compared with.
_Question = tuple[int | None, Phase, str | None]


def _question(role: Role) -> _Question:
    return role.model, role.phase, role.compare


def _contribution(job: Job, keyring: Keyring) -> Contribution:
    if MASK not in job.needs:
        return Contribution(job)
    from sdflmq_pso.client.masked_contribution import MaskedContribution  # `cryptography` is slow to import.

    return MaskedContribution(job, keyring)


class JobState:
    """Of the state `before`, it takes over the global model, and after a resume the remainder."""

    def __init__(
        self,
        name: str,
        session: str,
        topics: Topics,
        assignment: JobAssignment,
        window: Window,
        keyring: Keyring,
        before: "JobState | None" = None,
    ) -> None:
        self.assignment, self.job = assignment, assignment.job
        self.prepared: Prepared | None = None
        self.model: GlobalModel | None = None
        self.role: Role | None = None
        self.node: TreeNode | TrainOnly | None = None
        self._name, self._session, self._topics, self._window = name, session, topics, window
        self._contribution = _contribution(self.job, keyring)
        resumed = before and (before.job.run, before.job.trial) == (self.job.run, self.job.trial)
        self._feedback: ErrorFeedback = before._feedback if before and resumed else ErrorFeedback()
        self._former_model: Weights | None = None
        if before and self.job.codec == "compact":
            held = before.model and before.model.pipeline
            self._former_model = held.model if held else before._former_model
        # Updates are kept until the next global model, so that a retry needs no new training.
        self._kept: dict[_Question, Update] = {}
        self._commanded: _Question | None = None
        self._finished: Role | None = None
        # A child may get its role, and begin to send, before this client is ready for it.
        self._early_offers: dict[str, Offer] = {}
        self._early_chunks: list[tuple[str, Chunk]] = []

    @property
    def owes_update(self) -> bool:
        """Whether it has trained an update that the round would lose if this client left."""
        if not (self.model and (self.model.sequence, "train", None) in self._kept):
            return False
        if self.role and self._contribution.owes_more(self.role):
            return True
        return not (self.node and self.node.delivered)

    @property
    def download(self) -> Download | None:
        """The one under way."""
        download = self.model.download if self.model else None
        return download if download and not download.done else None

    @property
    def holds(self) -> tuple[int, ...]:
        """The ids of the models that it can add differences to."""
        return self.model.holds if self.model else ()

    def next_command(self) -> Command | None:
        if not self.prepared:
            return Prepare(self.job)
        if load := self.pending_load():
            return load
        if self.node and self.node.lacks_own_update:
            role = self.node.role
            self._commanded = _question(role)
            unable = role.phase in ("validation", "test") and role.phase not in self.prepared.evaluates
            phase = "sync" if unable else role.phase
            return Work(phase, role.id.round, role.config, role.budget, role.mean_examples, role.compare)
        return None

    def pending_load(self) -> Load | None:
        if not (self.model and self.model.unloaded):
            return None
        weights, self.model.unloaded = self.model.unloaded, None
        return Load(weights)

    def done(self, result: Done, now: float) -> list[Publish]:
        model, key = self.model, self._commanded
        if isinstance(result, Prepared):
            self.prepared = replace(result, weights=None)
            if schema := result.schema:
                own = result.weights and as_seeded(layout.settle(result.weights, schema, [schema]))
                known, self._former_model = filter(None, (own, self._former_model)), None
                self.model = GlobalModel(self._name, self._session, self._topics, self.job, schema, known)
        elif isinstance(result, Worked) and model and key and key[0] == model.sequence:
            if result.update.weights and model.pipeline:
                add_remainders(result.update.weights, model.pipeline.model)
            self._kept[key] = replace(result.update, contributors=(self._name,))
        return self._advance(now)

    def take_role(self, role: Role, now: float) -> list[Publish]:
        if not self.job.covers(role.id) or (self.role and role.id.sequence <= self.role.id.sequence):
            return []
        self.role, self.node = role, None
        self._feedback.settle(role)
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
            return model.relay(sender, message, now)
        if sender == COORDINATOR and self._stays_behind(id):
            return []
        if sender == COORDINATOR and isinstance(message, Offer) and model.begin(message):
            self.node = None
            self._kept.clear()
        if sender == COORDINATOR or (model.download and id == model.download.id):
            return model.receive(sender, message) + self._advance(now)
        if not self.role or id.sequence >= self.role.id.sequence:
            self._keep_for_later(sender, message)
        return []

    def rest(self) -> None:
        """The client is on standby, so no retry will ask for an update that it has delivered."""
        if self.node and self.node.delivered:
            self.node, self._finished = None, self.role
            self._kept.clear()

    def resume(self) -> list[Publish]:
        """The connection is back, and the transfers go on."""
        return (self.download.resume() if self.download else []) + (self.node.resume() if self.node else [])

    def _stays_behind(self, offered: MessageId) -> bool:
        """Whether it has to finish with an earlier model first, or a slow client would never finish."""
        role, node = self.role, self.node
        if not (role and role.phase == "train" and offered.sequence > role.id.sequence):
            return False
        if self.model and self.model.download and self.model.download.id.sequence > role.id.sequence:
            return False  # It has finished, and moved on.
        if role.late:
            return not (node and node.delivered)
        return role.train_only and not (node and not node.lacks_own_update)

    def _keep_for_later(self, sender: str, message: Offer | Chunk) -> None:
        early = self._early_chunks
        if isinstance(message, Offer):
            if len(self._early_offers) < MAX_MEMBERS:
                self._early_offers[sender] = message
        elif len(early) < UNASKED_CHUNKS and sum(chunk.size for _, chunk in early) < UNASKED_BYTES:
            early.append((sender, message))

    def _advance(self, now: float) -> list[Publish]:
        role, model, effects = self.role, self.model, []
        if not (role and model and role.model == model.sequence) or role is self._finished:
            return []
        # First weights go out bare, so only before there has been a model to train from.
        if (role.phase == "seed") != (role.model is None) or (role.phase == "seed" and model.offered):
            return []
        if not self.node:
            if not self._contribution.accepts(role):
                return []
            self.node = self._take_place(role, model)
            early: list[tuple[str, Offer | Chunk]] = [*self._early_offers.items(), *self._early_chunks]
            self._early_offers, self._early_chunks = {}, []
            for sender, message in early:
                effects += self.receive(sender, message, now)
        if self.node.lacks_own_update and (update := self._kept.get(_question(role))):
            try:
                if not role.train_only:
                    update = self._contribution.outgoing(update, role, model)
                effects += self.node.contribute(update, now)
            except InputError as error:
                effects += self.node.refuse(self._name, str(error))
        return effects

    def _take_place(self, role: Role, model: GlobalModel) -> TreeNode | TrainOnly:
        if role.train_only:
            about = partial(self._contribution.about, role=role, model=model)
            return TrainOnly(self._name, self._topics, role, about)
        return TreeNode(
            self._name,
            self._topics,
            role,
            *self._contribution.sum(role, model),
            self._feedback,
            self._window,
        )
