"""Whether a client has a coordinator, and so when it speaks and when it gives up."""

import logging
import math

from sdflmq_pso.protocol.events import BUSY_BEATS
from sdflmq_pso.protocol.lifecycle import ClientStage, Trigger
from sdflmq_pso.protocol.messages import VERSION, OtherVersion, Status
from sdflmq_pso.protocol.timers import Timer, Timers

log = logging.getLogger(__name__)

# A client on standby checks that it still has a coordinator after this many times its patience,
# and one that stays after the longest of such times.
STANDBY_PATIENCES = 6
_LONGEST_STANDBY = 6 * 3600.0


class Contact:
    """`patience` is how long the client waits for a coordinator, at the start or after losing one.

    A client that `stays` waits for ever.
    """

    def __init__(self, name: str, patience: float, stays: bool) -> None:
        self.stage, self.timers = ClientStage.SEARCHING, Timers()
        self.patience, self.stays, self.heartbeat = patience, stays, 1.0
        # True once it only waits to deliver its last update.
        self.leaving = False
        # The version of a coordinator that this client has had to ignore.
        self.other_version: int | None = None
        self._name, self._heard = name, 0.0

    def hear(self, now: float) -> None:
        """The coordinator has shown that it is alive, or the wait for one begins."""
        self._heard = now
        if self.stage is not ClientStage.STANDBY:
            self.timers.set(
                Timer.PATIENCE, math.inf if self.stays and not self.leaving else now + self.patience
            )
        if self.stage is ClientStage.ACTIVE:
            self.timers.advance(Timer.HEARTBEAT, now + self.heartbeat)

    def wake(self, now: float) -> None:
        """Send heartbeats from now on."""
        resting, self.stage = self.stage is ClientStage.STANDBY, self.stage.after(Trigger.CALLED)
        self.timers.advance(Timer.HEARTBEAT, now + self.heartbeat)
        if resting:
            self.hear(now)

    def beat(self, now: float) -> None:
        """Heartbeats that nobody answers become ever rarer."""
        silence = now - self._heard
        pause = self.heartbeat if silence <= BUSY_BEATS * self.heartbeat else silence / 4
        self.timers.set(Timer.HEARTBEAT, now + pause if self.stage is ClientStage.ACTIVE else math.inf)

    def stand_down(self, now: float) -> None:
        """From here the broker's keepalive and the two last wills do the work of heartbeats."""
        if self.stage is ClientStage.ACTIVE:
            self.stage = self.stage.after(Trigger.STOOD_DOWN)
            self.timers.set(Timer.PATIENCE, math.inf)
            patience = math.inf if self.stays else self.patience
            self.timers.set(Timer.HEARTBEAT, now + min(STANDBY_PATIENCES * patience, _LONGEST_STANDBY))

    def lose(self, now: float) -> None:
        resting, self.stage = self.stage is ClientStage.STANDBY, self.stage.after(Trigger.COORDINATOR_LOST)
        self.timers.set(Timer.HEARTBEAT, math.inf)
        if resting:
            self.hear(now)

    def leave(self, now: float) -> None:
        self.leaving = True
        self.hear(now)

    def see_off(self, status: Status, now: float) -> None:
        """The coordinator has gone, or has ended its run. The client waits for it, or for another."""
        if self.stage is not ClientStage.SEARCHING:
            what = "is gone" if status.state == "gone" else f"has {status.state}"
            why = f" ({status.reason})" if status.reason else ""
            limit = "" if self.stays else f" {self.patience:g} s"
            log.warning("%s: the coordinator %s%s; waiting%s for it", self._name, what, why, limit)
        self.lose(now)

    def ignore(self, status: OtherVersion) -> None:
        if status.state in ("waiting", "running") and self.other_version != status.protocol:
            self.other_version = status.protocol
            message = "%s: ignoring a coordinator of protocol %d, as this client speaks %d: upgrade the older"
            log.warning(message, self._name, status.protocol, VERSION)
