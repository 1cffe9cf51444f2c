"""Ask clients for shares, and ask again until each has answered or gone."""

from collections.abc import Callable, Mapping

from sdflmq_pso.coordinator.activities import Activity
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.protocol.events import BUSY_BEATS, Publish
from sdflmq_pso.protocol.masking import Neighbours, Opening, Shares
from sdflmq_pso.protocol.messages import Message
from sdflmq_pso.protocol.topics import COORDINATOR

# Makes a client's question from its name and incarnation.
Question = Callable[[str, str], Neighbours | Opening]


class ShareExchange(Activity):
    """`take` gets each answer, and says how many more seconds the others are worth waiting for.

    With `returning`, a client that is not there is waited for, and is asked when it is back.
    """

    def __init__(
        self,
        state: CoordinatorState,
        names: set[str],
        question: Question,
        take: Callable[[str, Mapping[str, bytes]], float],
        *,
        returning: bool,
    ) -> None:
        self.waiting = set(names)
        self._state, self._question, self._take, self._returning = state, question, take, returning
        self._asked: dict[str, tuple[Neighbours | Opening, float]] = {}
        self._deadline = state.listened + BUSY_BEATS * state.session.heartbeat

    @property
    def done(self) -> bool:
        return not self.waiting or self._state.listened >= self._deadline

    def receive(self, sender: str, message: Message) -> None:
        if not (isinstance(message, Shares) and sender in self.waiting and sender in self._asked):
            return
        question = self._asked[sender][0]
        if (message.id, message.opens) == (question.id, isinstance(question, Opening)):
            self.waiting.remove(sender)
            self._deadline = min(self._deadline, self._state.listened + self._take(sender, message.shares))

    def lose(self, name: str, why: str) -> None:
        self._asked.pop(name, None)
        if not self._returning:
            self.waiting.discard(name)

    def remind(self, name: str, *, at_once: bool) -> None:
        state = self._state
        waited = state.now - self._asked[name][1] if name in self._asked else state.session.heartbeat
        if name in self.waiting and (at_once or waited > state.session.heartbeat / 2):
            self._ask(name)

    def review(self) -> None:
        for name in sorted(self.waiting.intersection(self._state.roster.members) - self._asked.keys()):
            self._ask(name)

    def _ask(self, name: str) -> None:
        state, member = self._state, self._state.roster.members[name]
        question = self._question(name, member.presence.incarnation)
        self._asked[name] = (question, state.now)
        state.outbox.append(Publish(member.topics.inbox(name, COORDINATOR), question))
