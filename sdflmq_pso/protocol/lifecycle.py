"""The states of a coordinator, of a client, and of a client as its coordinator sees it, with all transitions.

A trigger that a state does not list leaves it as it is, since late and repeated messages are normal.
"""

from enum import Enum, auto
from typing import Any, Self


class Trigger(Enum):
    LEASE_TAKEN = auto()
    RUN_BEGUN = auto()
    RUN_OVER = auto()
    GONE = auto()
    CALLED = auto()
    STOOD_DOWN = auto()
    COORDINATOR_LOST = auto()
    JOB_SENT = auto()
    PREPARED = auto()
    WORK_BEGUN = auto()
    WORK_DONE = auto()
    ROUND_CLOSED = auto()
    RELEASED = auto()
    DEADLINE_MISSED = auto()


class _State(Enum):
    def after(self, trigger: Trigger) -> Self:
        following: Self = _TRANSITIONS.get(self, {}).get(trigger, self)
        return following


class CoordinatorStage(_State):
    CLAIMING = "it makes sure that the federation has no other live coordinator"
    WAITING = "it waits for its first clients"
    RUNNING = "rounds are under way"
    CLOSING = "it has published the end, and stays a moment for the clients to hear it"
    ENDED = "it handles no more events"


class ClientStage(_State):
    SEARCHING = "it knows of no live coordinator, and is silent"
    ACTIVE = "it sends heartbeats"
    STANDBY = "its coordinator has nothing for it, and it is silent"
    ENDED = "it handles no more events"


class MemberStage(_State):
    PREPARING = "it has not answered the current job"
    READY = "it has no work, and sends heartbeats"
    STANDBY = "it has no work, and is silent"
    WORKING = "it has been given work, and has not said that it is done"
    LATE = "it still trains for a round that has closed, and gets no other role"
    OVERDUE = "it missed a deadline, and gets no role until it has stopped working"


_Coordinator, _Client, _Member = CoordinatorStage, ClientStage, MemberStage
_CLOSE = {Trigger.RUN_OVER: _Coordinator.CLOSING, Trigger.GONE: _Coordinator.ENDED}
_LEAVE = {Trigger.COORDINATOR_LOST: _Client.SEARCHING, Trigger.GONE: _Client.ENDED}
_NEW_JOB = {Trigger.JOB_SENT: _Member.PREPARING}
_FALL_BEHIND = {Trigger.ROUND_CLOSED: _Member.LATE, Trigger.DEADLINE_MISSED: _Member.OVERDUE, **_NEW_JOB}

_TRANSITIONS: dict[_State, dict[Trigger, Any]] = {
    _Coordinator.CLAIMING: {Trigger.LEASE_TAKEN: _Coordinator.WAITING, **_CLOSE},
    _Coordinator.WAITING: {Trigger.RUN_BEGUN: _Coordinator.RUNNING, **_CLOSE},
    _Coordinator.RUNNING: _CLOSE,
    _Coordinator.CLOSING: {Trigger.GONE: _Coordinator.ENDED},
    _Client.SEARCHING: {Trigger.CALLED: _Client.ACTIVE, **_LEAVE},
    _Client.ACTIVE: {Trigger.STOOD_DOWN: _Client.STANDBY, **_LEAVE},
    _Client.STANDBY: {Trigger.CALLED: _Client.ACTIVE, **_LEAVE},
    _Member.PREPARING: {Trigger.PREPARED: _Member.READY},
    _Member.READY: {Trigger.WORK_BEGUN: _Member.WORKING, Trigger.STOOD_DOWN: _Member.STANDBY, **_FALL_BEHIND},
    _Member.STANDBY: {Trigger.CALLED: _Member.READY, **_NEW_JOB},
    _Member.WORKING: {Trigger.WORK_DONE: _Member.READY, **_FALL_BEHIND},
    _Member.LATE: {Trigger.RELEASED: _Member.WORKING, Trigger.DEADLINE_MISSED: _Member.OVERDUE, **_NEW_JOB},
    _Member.OVERDUE: {Trigger.RELEASED: _Member.READY, **_NEW_JOB},
}
