"""A role with `hold`: do the work, say that it is done, and send nothing until another role asks for it."""

from collections.abc import Callable
from typing import Any

from sdflmq_pso.aggregation.update import Update
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.messages import Chunk, Complaint, Credit, Notice, Offer, Role
from sdflmq_pso.protocol.topics import COORDINATOR, Topics


class HeldUpdate:
    """It stands where a `TreeNode` would. `about` gives what the notice says of the update."""

    delivered = False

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
            return self.complain(name, update.failure, fatal=True)
        notice = Notice(incarnation=role.to, id=role.id, **self._about(update))
        self._answer = Publish(self._topics.timing(name), notice, qos=0)
        return [self._answer]

    def complain(self, about: str, reason: str, fatal: bool = False) -> list[Publish]:
        role = self.role
        complaint = Complaint(incarnation=role.to, id=role.id, about=about, reason=reason, fatal=fatal)
        self._answer = Publish(self._topics.inbox(COORDINATOR, self._name), complaint)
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
