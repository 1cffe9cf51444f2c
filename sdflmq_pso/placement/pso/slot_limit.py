"""Holds a tree to the number of aggregators that has been seen to pay.

The cost model knows no bottleneck that all transfers share, such as one machine's processors or a busy
broker. Under one, every aggregator seems to be at its limit, and more of them promise a gain in vain.
"""

import math
from dataclasses import dataclass

_GAIN = 0.93  # more aggregators must take at most this share of the time
_CHANGED = 1.5  # as many aggregators taking so much longer means that the fleet has changed
_PAUSE = 6  # rounds without more aggregators, doubled for each round in which they did not pay


@dataclass
class SlotLimit:
    slots: int = 0
    """The number of aggregators to beat."""
    delay: float = 0.0
    misses: int = 0
    pause: int = 0
    fewest_tried: int = 0
    trying_fewer: bool = False

    @property
    def most(self) -> float:
        """How many aggregators the next round may have."""
        if self.trying_fewer:
            return max(1, self.slots // 3)
        return self.slots if self.pause else math.inf

    def observe(self, slots: int, delay: float, shared: bool) -> None:
        """Take in a round. `shared` says that its timings hint at a shared bottleneck."""
        if self.trying_fewer:
            self.fewest_tried = max(1, self.slots // 3)
        self.pause = max(self.pause - 1, 0)
        if self.delay and slots > self.slots and delay > _GAIN * self.delay:
            self.misses = min(self.misses + 1, 7)
            # One miss may be an accident.
            self.pause = _PAUSE << self.misses if self.misses > 1 else 0
        else:
            if slots > self.slots or delay > _CHANGED * self.delay:
                self.misses = self.pause = 0
            self.delay = (self.delay + delay) / 2 if slots == self.slots and self.delay else delay
            self.slots = slots
        # Once a trial of fewer has been undone there is no other.
        untried = self.slots > 1 and not 0 < self.fewest_tried < self.slots
        self.trying_fewer = untried and shared
