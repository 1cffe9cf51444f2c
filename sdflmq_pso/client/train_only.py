"""A role with `train_only`: do the work, say so, and keep the update until another role asks for it."""

import math
from collections.abc import Callable
from typing import Any

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.messages import Fault, Role, UpdateReady
from sdflmq_pso.protocol.topics import COORDINATOR, Topics
from sdflmq_pso.protocol.transfer_messages import Chunk, Credit, Offer


class TrainOnly:
    """It takes the place of a `TreeNode`. `about` gives the fields of the answer that describe the update."""

    delivered, deadline = False, math.inf

    def __init__(
        self, name: str, topics: Topics, role: Role, about: Callable[[Update], dict[str, Any]]
    ) -> None:
        self.role = role
        self._name, self._topics, self._about = name, topics, about
        self._answer: Publish | None = None

    @property
    def waiting(self) -> tuple[str, ...]:
        return () if self._answer else (self._name,)

    @property
    def lacks_own_update(self) -> bool:
        return not self._answer

    def contribute(self, update: Update, now: float) -> list[Publish]:
        role, name = self.role, self._name
        if update.failure:
            return self.refuse(name, update.failure, fatal=True)
        answer = UpdateReady(session=role.to, id=role.id, **self._about(update))
        self._answer = Publish(self._topics.timing(name), answer, qos=0)
        return [self._answer]

    def refuse(self, about: str, reason: str, fatal: bool = False) -> list[Publish]:
        role = self.role
        fault = Fault(session=role.to, id=role.id, about=about, reason=reason, fatal=fatal)
        self._answer = Publish(self._topics.inbox(COORDINATOR, self._name), fault)
        return [self._answer]

    def repeats(self) -> list[Publish]:
        return [self._answer] if self._answer else []

    def resume(self) -> list[Publish]:
        return self.repeats()

    def receive(self, sender: str, message: Offer | Chunk, now: float) -> list[Publish]:
        return []

    def credit(self, sender: str, credit: Credit, now: float) -> list[Publish]:
        return []

    def tick(self, now: float) -> list[Publish]:
        return []
