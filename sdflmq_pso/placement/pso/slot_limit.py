"""Holds a tree to the number of aggregators that has been seen to pay.

The cost model knows no bottleneck that all transfers share, such as one machine's processors or a busy
broker. Under one, every aggregator seems to be at its limit, and more of them promise a gain in vain. Nor
does it know how a link that is nearly full slows each transfer on it.
"""

from dataclasses import dataclass

_MARGIN = 0.04  # more aggregators must gain this share of the delay, and fewer may lose it
_CHANGED = 1.5  # as many aggregators taking so much longer means that the fleet has changed
_PAUSE = 6  # rounds without another number, doubled for each round in which one did not pay


@dataclass
class SlotLimit:
    slots: int = 0
    """The number of aggregators to beat."""
    delay: float = 0.0
    """What they take, or 0 while that is unknown."""
    misses: int = 0
    pause: int = 0
    fewest_tried: int = 0
    trying_fewer: bool = False

    def breach(self, slots: int, same_fleet: bool) -> int:
        """How far a tree with `slots` aggregators is from what the next round may have."""
        if self.trying_fewer:
            return max(slots - self._fewer, 0)
        if self.pause:
            return abs(slots - self.slots) if same_fleet else max(slots - self.slots, 0)
        return 0

    def observe(self, slots: int, delay: float, shared: bool) -> None:
        """Take in a round. `shared` says that its timings hint at a shared bottleneck."""
        if self.trying_fewer:
            self.fewest_tried = self._fewer
        self.pause = max(self.pause - 1, 0)
        if slots == self.slots and 0 < delay < _CHANGED * self.delay:
            self.delay = (self.delay + delay) / 2
        elif (
            slots != self.slots
            and 0 < self.delay * (1 + (_MARGIN if slots < self.slots else -_MARGIN)) < delay
        ):
            self.misses = min(self.misses + 1, 7)
            # One miss may be an accident.
            self.pause = _PAUSE << self.misses if self.misses > 1 else 0
        else:
            self.slots, self.delay, self.misses, self.pause = slots, delay, 0, 0
        # Once a trial of fewer has been undone there is no other.
        self.trying_fewer = shared and self.slots > 1 and not 0 < self.fewest_tried < self.slots

    @property
    def _fewer(self) -> int:
        return max(1, self.slots // 3)
