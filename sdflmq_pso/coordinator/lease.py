"""One live coordinator a federation: its retained status holds the lease, and its will gives that up."""

from sdflmq_pso.protocol.events import SILENT_BEATS
from sdflmq_pso.protocol.messages import OtherVersion, Status

Claim = Status | OtherVersion

_LIVE = ("waiting", "running")


class Lease:
    def __init__(self) -> None:
        self.held = False
        self.lost = False
        self._caught_up = False
        self._other: Claim | None = None
        self.free_at = 0.0

    def caught_up(self) -> None:
        """Our own probe has come back, so any retained status has come too."""
        self._caught_up = True

    def see(self, other: Claim, own: Status, now: float) -> None:
        if other.state not in _LIVE:
            self._other, self.free_at = None, 0.0
        elif self.held:
            # Two that started together, or one that woke after it was replaced: the same one yields for both.
            self.lost |= _rank(other, own) > _rank(own, other)
        elif self._other and self._other.session == other.session and self._other.beat < other.beat:
            self.lost = True
        else:
            # This may be the last word of a coordinator that lost power. Only a second one proves it alive.
            self._other, self.free_at = other, now + SILENT_BEATS * other.heartbeat

    def claim(self, now: float) -> bool:
        self.held = self._caught_up and not self.lost and now >= self.free_at
        return self.held


def _rank(status: Claim, rival: Claim) -> tuple[int, bool, str]:
    return status.epoch if status.run == rival.run else 0, status.state == "running", status.session
