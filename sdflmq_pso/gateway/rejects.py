"""The limits on readings, and the reasons for which a message is counted instead of used."""

import logging
import math
import time
from enum import StrEnum

from sdflmq_pso.protocol.sensor_topics import MAX_TOPIC

log = logging.getLogger(__name__)

MAX_PAYLOAD_BYTES = 65_536
MAX_DEPTH = 8
MAX_FIELDS = 256
MAX_SERIES = 10_000
# Of a field's name, and of a value that is text.
MAX_TEXT = 200

_QUIET_SECONDS = 600


class Reject(StrEnum):
    """Why a message is not stored."""

    JUNK = "junk"
    REPEAT = "repeat"
    LATE = "late"
    WRONG_CLOCK = "wrong_clock"
    TOO_LARGE = "too_large"
    TOO_DEEP = "too_deep"
    TOO_MANY_FIELDS = "too_many_fields"
    TOO_MANY_SERIES = "too_many_series"


class Flaw(StrEnum):
    """What was odd about a reading that is stored."""

    BAD_VALUE = "bad_value"
    NEW_FIELD = "new_field"
    MISSING_FIELD = "missing_field"
    CLOCK_CORRECTED = "clock_corrected"


_WORDS: dict[Reject | Flaw, str] = {
    Reject.JUNK: "is skipped: it is no JSON object with a value in it, and no number, true, false, ON or OFF",
    Reject.REPEAT: "is skipped: it repeats an earlier reading",
    Reject.LATE: "is skipped: its time is before that of an earlier reading",
    Reject.WRONG_CLOCK: "is skipped: its time is unreadable or far off; set the clock, or see --time-format",
    Reject.TOO_LARGE: (
        f"is skipped: it is over the limit of {MAX_PAYLOAD_BYTES:,} bytes, "
        f"or of {MAX_TOPIC} characters for a topic"
    ),
    Reject.TOO_DEEP: f"is skipped: it is nested beyond the limit of {MAX_DEPTH} levels",
    Reject.TOO_MANY_FIELDS: f"is skipped: its series is over the limit of {MAX_FIELDS} fields",
    Reject.TOO_MANY_SERIES: f"is skipped: the gateway is at its limit of {MAX_SERIES:,} series",
    Flaw.BAD_VALUE: "has a value that cannot be used, and counts as missing",
    Flaw.NEW_FIELD: "has a new field, which the model ignores until it is trained again",
    Flaw.MISSING_FIELD: "lacks a field that the reading before it had",
    Flaw.CLOCK_CORRECTED: "shows that the clock was ahead, so the readings with a later time are not used",
}


class RejectedError(Exception):
    def __init__(self, reason: Reject) -> None:
        self.reason = reason


class Tally:
    """Counts by reason. The log gets the first of each, and then at most one line in ten minutes."""

    def __init__(self) -> None:
        self.counts = dict.fromkeys(_WORDS, 0)
        self._logged: dict[Reject | Flaw, float] = {}

    def add(self, reason: Reject | Flaw, topic: str) -> None:
        self.counts[reason] += 1
        if (now := time.monotonic()) - self._logged.get(reason, -math.inf) > _QUIET_SECONDS:
            self._logged[reason] = now
            count = self.counts[reason]
            log.warning("a message on %.200r %s (%s: %d so far)", topic, _WORDS[reason], reason, count)
