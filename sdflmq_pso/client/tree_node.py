"""A client's duty in one attempt: add its own part to its children's, and pass the sum up."""

import logging

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.client.error_feedback import ErrorFeedback
from sdflmq_pso.errors import InputError
from sdflmq_pso.protocol.collector import Collector
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.messages import Chunk, Complaint, Credit, Notice, Offer, Role, contributors_hash
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.protocol.transfer import Sender
from sdflmq_pso.tensors.codecs import exact
from sdflmq_pso.tensors.schema import Schema
from sdflmq_pso.tensors.weights import FiniteCheck, Weights

log = logging.getLogger(__name__)


class TreeNode:
    def __init__(
        self,
        name: str,
        topics: Topics,
        role: Role,
        schema: Schema,
        finite_check: FiniteCheck | None,
        base: Weights | None,
        feedback: ErrorFeedback,
    ) -> None:
        self.role = role
        self._name, self._topics, self._finite_check = name, topics, finite_check
        self._base, self._feedback = base, feedback
        self._gather = Collector(
            role.children | {name: contributors_hash([name])},
            schema=schema,
            finite_check=finite_check,
            base=base,
            codec=role.codec,
            chunk_bytes=role.chunk_bytes,
            incarnation=role.to,
            reply_to=lambda child: topics.inbox(child, name),
        )
        self._outflow: Sender | None = None
        self._complaint: Publish | None = None

    @property
    def waiting(self) -> tuple[str, ...]:
        return () if self._outflow else tuple(sorted(self._gather.waiting))

    @property
    def lacks_own_part(self) -> bool:
        return self._name in self._gather.waiting and not (self._outflow or self._complaint)

    def contribute(self, part: Update, now: float) -> list[Publish]:
        if part.failure:
            return self._complain(self._name, part.failure, fatal=True)
        try:
            if part.weights and self._finite_check:
                self._finite_check.check_all(part.weights)
            if not self.role.children:
                return self._send(part, now)
            self._gather.add_own(self._name, part)
        except InputError as error:
            return self._complain(self._name, str(error))
        return self._send_if_whole(now)

    def receive(self, sender: str, message: Offer | Chunk, now: float) -> list[Publish]:
        if self._complaint or sender not in self.role.children:
            return []
        try:
            if isinstance(message, Offer):
                credits = self._gather.offer(sender, message)
            else:
                credits = self._gather.chunk(sender, message)
        except InputError as error:
            return self._complain(sender, str(error))
        return credits + self._send_if_whole(now)

    def credit(self, sender: str, credit: Credit, now: float) -> list[Publish]:
        return self._outflow.credit(sender, credit, now) if self._outflow else []

    def tick(self, now: float) -> list[Publish]:
        return self._outflow.tick(now) if self._outflow else []

    def complaint(self) -> list[Publish]:
        """It goes out again with every heartbeat, until a new role ends this duty."""
        return [self._complaint] if self._complaint else []

    def _send_if_whole(self, now: float) -> list[Publish]:
        return [] if self._gather.waiting or self._outflow else self._send(self._gather.result(), now)

    def _send(self, part: Update, now: float) -> list[Publish]:
        role = self.role
        if role.parent is None:
            topic = self._topics.inbox(COORDINATOR, self._name)
        else:
            topic = self._topics.aggregator(role.slot or 0, role.parent, self._name)
        base = role.model if role.codec != exact(role.codec) else None
        if part.weights and base is not None:
            if not self._base:
                return self._complain(self._name, "it has not kept the model to send differences from")
            part = self._feedback.pack(part, self._base, role)
        self._outflow = Sender(
            part,
            id=role.id,
            incarnation=role.to,
            codec=role.codec,
            chunk_bytes=role.chunk_bytes,
            topic=topic,
            topic_of=lambda _: topic,
            base=base,
        )
        notice = Publish(self._topics.timing(self._name), Notice(incarnation=role.to, id=role.id))
        return [notice, *self._outflow.start([role.parent or COORDINATOR], now)]

    def _complain(self, about: str, reason: str, fatal: bool = False) -> list[Publish]:
        id = self.role.id
        log.warning("%s: refused the part of %s in round %d: %s", self._name, about, id.round, reason)
        complaint = Complaint(incarnation=self.role.to, id=id, about=about, reason=reason, fatal=fatal)
        self._complaint = Publish(self._topics.inbox(COORDINATOR, self._name), complaint)
        return [self._complaint]
