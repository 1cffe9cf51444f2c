"""What the coordinator makes of the times that its clients' transfers took."""

import math
import statistics
from collections.abc import Collection

from sdflmq_pso.coordinator.members import Member
from sdflmq_pso.protocol.wire import HEADER_BYTES

# Below this, headers would be a noticeable share of the bytes.
SMALLEST_CHUNK_BYTES = 8_000
# A model that fits the round timeout then takes at most a 128th of it for a chunk, even on an unknown link.
FINE_CUT = 64
# A chunk's time on the slowest link, which each level of a tree adds to a round.
PIPELINE_SECONDS = 0.015
# Each chunk costs CPU. So pipelining cuts a fleet's updates into at most this many, and spares small ones.
FLEET_CHUNKS, PIPELINED_BYTES = 2000, 50_000
ALONE_SECONDS, ALONE_FACTOR = 8.0, 3.0


def chunk_bytes(members: Collection[Member], model_bytes: int, limit: int, heartbeat: float) -> int:
    """A round has one size of chunk, so that every node folds the same ranges."""
    slowest = max((max(m.download or 0, m.upload or 0) for m in members), default=0)
    # Heartbeats wait behind two chunks.
    count = max(1, 2 * slowest / heartbeat)
    if any(member.upload is None for member in members):
        count = max(count, FINE_CUT)
    elif model_bytes > PIPELINED_BYTES and members and all(member.streaming for member in members):
        count = max(count, min(slowest / PIPELINE_SECONDS, FINE_CUT, FLEET_CHUNKS // len(members)))
    return min(limit, max(SMALLEST_CHUNK_BYTES, math.ceil(model_bytes / count) + HEADER_BYTES))


def single_out_slow(members: Collection[Member]) -> None:
    """The shared stream would pile up at the broker for one that is far slower than most."""
    shared = [member for member in members if not member.site and member.download is not None]
    if shared:
        usual = statistics.median_low(member.download or 0 for member in shared)
        for member in shared:
            member.alone = member.streaming and (member.download or 0) > max(
                ALONE_SECONDS, ALONE_FACTOR * usual
            )
