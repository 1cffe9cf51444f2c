"""What is fixed for one coordinator's lifetime."""

import time
from dataclasses import dataclass, field

from sdflmq_pso.aggregation.registry import DEFAULT_AGGREGATION
from sdflmq_pso.protocol.fields import MAX_CHUNK_BYTES
from sdflmq_pso.protocol.topics import Topics
from sdflmq_pso.settings.run import RunSettings


@dataclass(frozen=True)
class CoordinatorConfig:
    """`chunk_bytes` is the most that the broker passes on."""

    settings: RunSettings
    topics: Topics
    run: str
    epoch: int
    session: str
    chunk_bytes: int = MAX_CHUNK_BYTES
    aggregation: str = DEFAULT_AGGREGATION
    started: float = field(default_factory=time.time)
    # True under a broker's quota of messages, which small chunks would use up.
    few_messages: bool = False
    # True for a coordinator that stays from run to run. `run` and `epoch` are then the service's own.
    service: bool = False
    # False if messages pass in memory. Their times then say nothing, and decide neither trees nor chunks.
    timed: bool = True

    @property
    def heartbeat(self) -> float:
        """Silence is noticed in a third of the round timeout, which leaves time for the retry."""
        return min(4.0, max(0.5, self.settings.round_timeout / 15))
