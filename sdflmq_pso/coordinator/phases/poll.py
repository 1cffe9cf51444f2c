"""Ask some clients, repeat the question, and close by a rule."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

from sdflmq_pso.coordinator.activity import Activity
from sdflmq_pso.coordinator.state import CoordinatorState, Question
from sdflmq_pso.protocol.messages import Message, Role

# A client on standby sends no heartbeat that would show a question to be lost, so a timer repeats it too.
REPEAT_BEATS = 1.5


@dataclass
class Asked:
    question: Question
    first: float
    last: float


class Poll(Activity):
    """`question` makes a client's message, and `answers` says whether a message of that client settles it.

    The poll is done when nobody is `waiting`, when `enough` says so, or at its `deadline`.
    """

    def __init__(
        self,
        state: CoordinatorState,
        question: Callable[[str], Question],
        answers: Callable[[str, Message], bool],
        deadline: float = math.inf,
        enough: Callable[[], bool] = lambda: False,
    ) -> None:
        self.deadline, self.enough = deadline, enough
        self.waiting: dict[str, Asked] = {}
        # The clients that were lost before they had answered, and why.
        self.lost: dict[str, str] = {}
        self._state, self._question, self._answers = state, question, answers
        # The clients to ask as soon as they are members again.
        self._awaited: set[str] = set()
        self._absent: set[str] = set()
        self._next_repeat = math.inf

    @property
    def done(self) -> bool:
        return not (self.waiting or self._absent) or self.enough() or self._state.past(self.deadline)

    def ask(self, names: Collection[str]) -> None:
        state = self._state
        state.engage(names)
        for name in names:
            self.lost.pop(name, None)
            self.waiting[name] = Asked(self._question(name), state.listened, state.listened)
            state.send(name, self.waiting[name].question)
        self._next_repeat = min(self._next_repeat, state.listened + REPEAT_BEATS * state.config.heartbeat)
        state.past(self._next_repeat)

    def ask_when_present(self, names: Collection[str]) -> None:
        """Also wait for those of them who have gone or will go, and ask them when they are back."""
        self._awaited.update(names)
        self._absent.update(names)

    def receive(self, sender: str, message: Message) -> None:
        if sender in self.waiting and self._answers(sender, message):
            self.waiting.pop(sender, None)

    def lose(self, name: str, why: str) -> None:
        if self.waiting.pop(name, None):
            self.lost[name] = why
            self._absent |= self._awaited & {name}

    def remind(self, name: str, *, at_once: bool) -> None:
        if name in self.waiting:
            self._repeat(name, 0 if at_once else 0.5)

    def review(self) -> None:
        state = self._state
        if back := sorted(self._absent.intersection(state.roster.members)):
            self._absent.difference_update(back)
            self.ask(back)
        if self.waiting and state.past(self._next_repeat):
            for name in self.waiting:
                self._repeat(name, REPEAT_BEATS)
            state.past(next_repeat := state.listened + state.config.heartbeat)
            self._next_repeat = next_repeat

    def _repeat(self, name: str, beats: float) -> None:
        state, asked = self._state, self.waiting[name]
        if not (member := state.roster.members.get(name)):
            return
        arrived = isinstance(asked.question, Role) and member.presence.role == asked.question.id
        if not arrived and state.listened - asked.last >= beats * state.config.heartbeat:
            asked.last = state.listened
            state.send(name, asked.question)
