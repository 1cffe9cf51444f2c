"""What the coordinator makes of the times that its clients' transfers took."""

import math
import statistics
from collections.abc import Collection

from sdflmq_pso.coordinator.config import CoordinatorConfig
from sdflmq_pso.coordinator.membership.participant import Participant
from sdflmq_pso.protocol.wire import HEADER_BYTES
from sdflmq_pso.tensors.codecs import Codec, room_for
from sdflmq_pso.tensors.schema import Schema

# Below this, headers would be a noticeable share of the bytes.
SMALLEST_CHUNK_BYTES = 8_000
# An unknown link is taken to carry the model within the round timeout, and at least this many bytes a second.
SLOWEST_RATE = 6_000
# With this many chunks, one takes at most a 128th of the round timeout.
FINE_CUT = 64
# A chunk's time on the slowest link, which each level of a tree adds to a round.
PIPELINE_SECONDS = 0.015
# Each chunk costs CPU, and a busy CPU looks like a slow link. So pipelining cuts no finer than into this many
# values a chunk, or this many chunks for the whole fleet.
PIPELINE_VALUES, FLEET_CHUNKS = 3900, 2000
SLOW_SECONDS, SLOW_FACTOR = 8.0, 3.0


def chunk_bytes(
    members: Collection[Participant], schema: Schema, codec: Codec, config: CoordinatorConfig
) -> int:
    """A round has one size of chunk, so that every node folds the same ranges."""
    room, heartbeat = room_for(schema, codec), config.heartbeat
    slowest = max((max(m.download or 0, m.upload or 0) for m in members), default=0)
    # Heartbeats wait behind two chunks.
    count = max(1, 2 * slowest / heartbeat)
    if any(member.upload is None for member in members):
        count = max(count, min(FINE_CUT, room / (SLOWEST_RATE * heartbeat)))
    # A compact payload is made when its sum is whole, so smaller chunks would not let it leave sooner.
    if members and not config.few_messages and codec != "compact":
        affordable = min(FINE_CUT, schema.size // PIPELINE_VALUES, FLEET_CHUNKS // len(members))
        count = max(count, min(slowest / PIPELINE_SECONDS, affordable))
    # The slack keeps a last few values from taking a chunk of their own.
    return min(config.chunk_bytes, max(SMALLEST_CHUNK_BYTES, math.ceil(room / count) + 2 * HEADER_BYTES))


def single_out_slow(members: Collection[Participant], seconds: float = SLOW_SECONDS) -> None:
    """The shared stream would pile up at the broker for one that is far slower than most."""
    shared = [member for member in members if not member.site and member.download is not None]
    if shared:
        usual = statistics.median_low(member.download or 0 for member in shared)
        for member in shared:
            member.slow_download = (member.download or 0) > max(seconds, SLOW_FACTOR * usual)
