"""The first of a phase's two steps: clients do the work, keep the result, and say when they are done."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sdflmq_pso.coordinator.activities import Activity, RoundError
from sdflmq_pso.coordinator.lone_roles import lone_role, send_role
from sdflmq_pso.coordinator.round_phase import Place, shortfall
from sdflmq_pso.coordinator.state import CoordinatorState
from sdflmq_pso.errors import RunError
from sdflmq_pso.protocol.messages import Complaint, Message, Notice, Offer, Phase, Role

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """What a phase asks of whom. `reserve` is the order in which others stand in for `names`."""

    phase: Phase
    round: int
    names: Sequence[str]
    quorum: int
    place: Place
    reserve: Sequence[str] = ()
    config: dict[str, Any] = field(default_factory=dict)
    # Whether the slow clients are worth waiting for, since there is no later chance to hear them.
    patient: bool = False
    # Whether nobody may stand in, who has no part in this phase any more, and what has gone wrong so far.
    only: bool = False
    barred: Collection[str] = ()
    failed: Mapping[str, str] = field(default_factory=dict)


class HoldPhase(Activity):
    """When it is done, `answers` are from those who were in time, and `working` has the others' roles.

    No tree exists yet, so a late client holds up nobody. `grace` gives the seconds to wait once the quorum is
    in, from the seconds that the quorum took. A client may work for `train_timeout` seconds.
    """

    def __init__(
        self,
        state: CoordinatorState,
        request: Request,
        grace: Callable[[float], float],
        train_timeout: float,
        **fields: Any,
    ) -> None:
        self.began, self.id = state.now, state.next_id(request.round, 0)
        self.answers: dict[str, Notice] = {}
        self.roles: dict[str, Role] = {}
        self.working: dict[str, Role] = {}
        self.failed = dict(request.failed)
        self._state, self._request, self._grace, self._train_timeout = state, request, grace, train_timeout
        self._fields = fields | {"hold": True, "config": request.config}
        self._asked_at: dict[str, float] = {}
        self.barred = set(request.barred)
        self._opened = self._hopeful = state.listened
        self._closes: float | None = None
        self._ask(request.names, len(request.names))

    @property
    def done(self) -> bool:
        return self._closes is not None and (not self.working or self._state.listened >= self._closes)

    def receive(self, sender: str, message: Message) -> None:
        if sender not in self.working:
            return
        match message:
            case Notice(id=self.id, about=None):
                self._answer(sender, message)
            case Offer(id=self.id):
                # A client that does not know `hold` offers its update, and gets no credit for it.
                self._answer(sender, Notice(incarnation=message.incarnation, id=self.id))
            case Complaint(id=self.id, fatal=True) if self._state.roster.in_trial:
                raise RoundError(f"{sender}: {message.reason}")
            case Complaint(id=self.id):
                self._bar(sender, message.reason)
                self.review()

    def lose(self, name: str, why: str) -> None:
        if self.working.pop(name, None) or self.answers.pop(name, None):
            self.failed[name] = why

    def remind(self, name: str, *, at_once: bool) -> None:
        state = self._state
        lacking = name in self.working and state.roster.members[name].presence.role != self.id
        if lacking and (at_once or state.listened - self._asked_at[name] > state.session.heartbeat / 2):
            send_role(state, name, self.working[name])

    def review(self) -> None:
        state, request = self._state, self._request
        self._expire()
        if (asked := len(self.answers) + len(self.working)) < request.quorum:
            others = [*request.names, *request.reserve, *state.roster.available()]
            self._ask(
                request.names if request.only else others, max(request.quorum, len(request.names)) - asked
            )
        self._count()
        members = state.roster.members
        within_reach = {*self.answers, *self.working, *(name for name in members if members[name].late)}
        if len(within_reach) >= request.quorum:
            self._hopeful = state.listened
            return
        text = shortfall(state, request.round, len(within_reach), request.quorum, self.failed)
        may_return = {*request.names, *members, *self.failed} - self.barred
        if request.only or (self.barred and len(may_return) < request.quorum):
            raise RoundError(text)
        if state.listened - self._hopeful > state.session.round_timeout:
            raise RunError(text)

    def _ask(self, names: Sequence[str], most: int) -> None:
        state = self._state
        free = set(state.roster.available()) - self.barred - self.answers.keys() - self.working.keys()
        chosen = [name for name in dict.fromkeys(names) if name in free][:most]
        state.catch_up(chosen)
        for name in chosen:
            role = lone_role(state, name, self.id, self._request.phase, **self._fields)
            self.roles[name] = self.working[name] = role
            self._asked_at[name] = state.listened
            send_role(state, name, role)

    def _answer(self, name: str, notice: Notice) -> None:
        del self.working[name]
        self.answers[name] = notice
        self.failed.pop(name, None)
        self._state.roster.members[name].busy = False
        self._count()

    def _count(self) -> None:
        now = self._state.listened
        if len(self.answers) < self._request.quorum:
            self._closes = None
        elif self._closes is None:
            self._closes = now + self._grace(now - self._opened)

    def _expire(self) -> None:
        state, timeout = self._state, self._state.session.round_timeout
        for name in list(self.working):
            member, waited = state.roster.members[name], state.listened - self._asked_at[name]
            if member.presence.working or member.presence.role == self.id:
                limit, why = self._train_timeout, f"it was still at work after {self._train_timeout:g} s"
            else:
                limit, why = timeout, f"it had not begun at the round timeout of {timeout:g} s"
            if waited > limit:
                self._bar(name, why)
                member.lagging = True

    def _bar(self, name: str, why: str) -> None:
        log.warning("round %d leaves out %s: %s", self._request.round, name, why)
        del self.working[name]
        self.barred.add(name)
        self.failed[name] = why
