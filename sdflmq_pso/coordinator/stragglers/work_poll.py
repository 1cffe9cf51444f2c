"""Clients do a phase's work, keep the result, and say when they are done. No tree exists yet."""

import logging
import math
from collections.abc import Callable, Sequence

from sdflmq_pso.coordinator.activity import RoundError
from sdflmq_pso.coordinator.phases.poll import Poll
from sdflmq_pso.coordinator.phases.request import Request
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.errors import RunError
from sdflmq_pso.protocol.lifecycle import Trigger
from sdflmq_pso.protocol.messages import Fault, Message, Role, UpdateReady

log = logging.getLogger(__name__)


class WorkPoll(Poll):
    """When it is done, `answers` are from those who were in time, and the others are still `waiting`.

    Once `enough` have answered, `grace` gives the seconds for the rest, from the seconds that those took.
    A client may work for `train_timeout` seconds.
    """

    def __init__(
        self,
        state: CoordinatorState,
        request: Request,
        enough: int,
        grace: Callable[[float], float],
        train_timeout: float,
    ) -> None:
        super().__init__(state, self._role, self._settles)
        self.id = state.next_id(request.round)
        self.answers: dict[str, UpdateReady] = {}
        self.roles: dict[str, Role] = {}
        self.failed, self.barred = dict(request.failed), set(request.barred)
        self._request, self._enough, self._grace, self._train_timeout = request, enough, grace, train_timeout
        self._opened = self._hopeful = state.listened
        self._has_quorum = False
        self._recruit(request.names, len(request.names))

    @property
    def done(self) -> bool:
        return self._has_quorum and super().done

    def receive(self, sender: str, message: Message) -> None:
        super().receive(sender, message)
        if isinstance(message, Fault):
            self.review()

    def lose(self, name: str, why: str) -> None:
        if self.waiting.pop(name, None) or self.answers.pop(name, None):
            self.failed[name] = why

    def review(self) -> None:
        state, request, roster = self._state, self._request, self._state.roster
        self._expire()
        if self._asked() < request.quorum and not request.only:
            self._recruit_more()
            if self._asked() < request.quorum:
                request.groups.regroup(request.round, set(roster.available()) - self.barred, request.quorum)
        if self._asked() < request.quorum:
            self._recruit_more()
        self._count()
        super().review()
        late = sum(member.late for member in roster.members.values())
        if (within_reach := self._asked() + late) >= request.quorum:
            self._hopeful = state.listened
            return
        text = roster.shortfall(request.round, within_reach, request.quorum, self.failed)
        may_return = {*request.names, *roster.members, *self.failed} - self.barred
        if request.only or (self.barred and len(may_return) < request.quorum):
            raise RoundError(text)
        if state.past(self._hopeful + state.settings.round_timeout):
            raise (RoundError if self.barred else RunError)(text)
        roster.call_absent(state.now, state.settings.round_timeout)

    def _role(self, name: str) -> Role:
        request = self._request
        self.roles[name] = self._state.role(name, self.id, request.phase, train_only=True, **request.fields)
        return self.roles[name]

    def _settles(self, name: str, message: Message) -> bool:
        match message:
            case UpdateReady(id=self.id, about=None):
                self.answers[name] = message
                self.failed.pop(name, None)
                self._state.roster.members[name].apply(Trigger.WORK_DONE)
                if self.deadline == math.inf:
                    self._count()
                return True
            case Fault(id=self.id, fatal=True) if self._state.roster.in_trial:
                raise RoundError(f"{name}: {message.reason}")
            case Fault(id=self.id):
                self._bar(name, message.reason)
        return False

    def _asked(self) -> int:
        return len(self._request.groups.whole([*self.answers, *self.waiting]))

    def _recruit_more(self) -> None:
        request = self._request
        others = () if request.only else (*request.reserve, *self._state.roster.available())
        self._recruit([*request.names, *others], max(request.quorum, len(request.names)) - self._asked())

    def _recruit(self, names: Sequence[str], most: int) -> None:
        usable = set(self._state.roster.available()) - self.barred
        chosen: dict[str, None] = {}
        for name in names:
            if len(chosen) < most and usable.issuperset(group := self._request.groups.of(name)):
                chosen |= dict.fromkeys(n for n in group if n not in self.answers and n not in self.waiting)
        self.ask(chosen)

    def _count(self) -> None:
        now, quorum = self._state.listened, self._request.quorum
        answered = len(self._request.groups.whole(self.answers)) if len(self.answers) >= quorum else 0
        self._has_quorum = answered >= quorum
        if answered < max(quorum, self._enough):
            self.deadline = math.inf
        elif self.deadline == math.inf:
            self.deadline = now + self._grace(now - self._opened)

    def _expire(self) -> None:
        state, timeout = self._state, self._state.settings.round_timeout
        for name, asked in list(self.waiting.items()):
            member = state.roster.members[name]
            if member.presence.working or member.presence.role == self.id:
                limit, why = self._train_timeout, f"it was still at work after {self._train_timeout:g} s"
            else:
                limit, why = timeout, f"it had not begun at the round timeout of {timeout:g} s"
            if state.past(asked.first + limit):
                self._bar(name, why)
                member.apply(Trigger.DEADLINE_MISSED)

    def _bar(self, name: str, why: str) -> None:
        log.warning("round %d leaves out %s: %s", self._request.round, name, why)
        del self.waiting[name]
        self.barred.add(name)
        self.failed[name] = why
