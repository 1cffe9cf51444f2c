"""The states of a coordinator and of a client, and every transition between them.

A trigger that a state does not list leaves it as it is, since late and repeated messages are normal.
"""

from enum import Enum, auto


class Trigger(Enum):
    LEASE_TAKEN = auto()
    ROLES_SENT = auto()
    JOB_ASSIGNED = auto()
    ASKED_TO_FINISH = auto()
    RUN_OVER = auto()
    GONE = auto()


class CoordinatorStage(Enum):
    CLAIMING = "it makes sure that the federation has no other live coordinator"
    WAITING = "it waits for its first clients"
    RUNNING = "rounds are under way"
    CLOSING = "it has published the end, and stays a moment for the clients to hear it"
    ENDED = "it handles no more events"

    def after(self, trigger: Trigger) -> "CoordinatorStage":
        return _COORDINATOR.get(self, {}).get(trigger, self)


class ClientStage(Enum):
    JOINING = "it sends heartbeats, and has no job"
    WORKING = "it has a job, and takes models and roles"
    LEAVING = "it takes no more work, but delivers the update that it has"
    ENDED = "it handles no more events"

    def after(self, trigger: Trigger) -> "ClientStage":
        return _CLIENT.get(self, {}).get(trigger, self)


_CLOSE = {Trigger.RUN_OVER: CoordinatorStage.CLOSING, Trigger.GONE: CoordinatorStage.ENDED}
_COORDINATOR = {
    CoordinatorStage.CLAIMING: {Trigger.LEASE_TAKEN: CoordinatorStage.WAITING, **_CLOSE},
    CoordinatorStage.WAITING: {Trigger.ROLES_SENT: CoordinatorStage.RUNNING, **_CLOSE},
    CoordinatorStage.RUNNING: _CLOSE,
    CoordinatorStage.CLOSING: {Trigger.GONE: CoordinatorStage.ENDED},
}
_CLIENT = {
    ClientStage.JOINING: {Trigger.JOB_ASSIGNED: ClientStage.WORKING, Trigger.GONE: ClientStage.ENDED},
    ClientStage.WORKING: {Trigger.ASKED_TO_FINISH: ClientStage.LEAVING, Trigger.GONE: ClientStage.ENDED},
    ClientStage.LEAVING: {Trigger.GONE: ClientStage.ENDED},
}
