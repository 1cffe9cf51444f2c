"""The sending end of a transfer, over a broker that may drop, repeat and delay what it has acknowledged.

The receiver grants credit, so no broker queue overflows, and the sender keeps to its link's pace. Only the
sender keeps a timer: it repeats its offer, and the receiver answers with the chunks that it lacks.
"""

import math
from collections.abc import Iterator
from itertools import count

from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.transfer.chunks import Chunks
from sdflmq_pso.protocol.transfer.window import Window
from sdflmq_pso.protocol.transfer_messages import Credit, Offer

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 4.0


class RetryTimer:
    """Fires ever less often until there is progress. `stalls` counts its firings since then."""

    def __init__(self, now: float, leeway: float = 0.0) -> None:
        self._leeway = leeway
        self.reset(now)

    def reset(self, now: float) -> None:
        self.stalls, self.due = 0, now + FIRST_PAUSE + self._leeway

    def fires(self, now: float) -> bool:
        if now < self.due:
            return False
        self.stalls += 1
        self.due = now + min(FIRST_PAUSE * 2 ** min(self.stalls, 8), LONGEST_PAUSE) + self._leeway
        return True


class Sender:
    """Each message has a number, and some carry it as their `ack_request`.

    The answer to one shows that all messages before it have arrived or are lost. Senders that reach the same
    receiver must therefore share their `numbers`. If another sender publishes the chunks and this one only
    repairs, the argument `sent` is the other sender's cursor.
    """

    def __init__(
        self,
        chunks: Chunks,
        offer: Offer,
        topic: str,
        window: Window,
        now: float,
        *,
        numbers: Iterator[int] | None = None,
        leeway: float = 0.0,
    ) -> None:
        self.done = False
        # The next chunk that has never been sent, and the first that may not be.
        self.cursor = self.upto = 0
        self.bytes = 0
        self.timer = RetryTimer(now, leeway)
        self._chunks, self._offer, self._topic, self._window = chunks, offer, topic, window
        self._numbers = numbers or count()
        # For each chunk on its way, the number of its message.
        self._in_flight: dict[int, int] = {}
        # For each unanswered request, when it left and how many chunks were then on their way.
        self._requests: dict[int, tuple[float, int]] = {}
        self._lost: list[int] = []
        self._since_request = 0

    @property
    def deadline(self) -> float:
        return math.inf if self.done else self.timer.due

    def start(self, now: float, credit: int = 0) -> list[Publish]:
        """Offer, and send up to `credit` chunks at once."""
        self.upto = max(self.upto, credit)
        self._window.restart()
        self._requests[number := next(self._numbers)] = (now, 0)
        chunks, offer = self.send(now), self._offer.model_copy(update={"ack_request": number})
        return [Publish(self._topic, offer, qos=0 if chunks else 1), *chunks]

    def credit(self, credit: Credit, now: float, sent: int | None = None) -> list[Publish]:
        if self.done or credit.id != self._offer.id:
            return []
        self.acknowledge(credit, now)
        if (manifest := self._offer.manifest) and manifest.tensors:
            # The receiver has the list of tensors now, so a repeated offer can leave it out.
            self._offer = self._offer.model_copy(
                update={"manifest": manifest.model_copy(update={"tensors": ()})}
            )
        if credit.done:
            self.done = True
            return []
        if credit.upto > self.upto:
            self.timer.reset(now)
            self.upto = credit.upto
        if credit.ack_request is None:
            return self.probe(sent)  # The receiver is new here, or has reconnected.
        # A receiver may have part of the model from before. The gaps in that part are `missing`.
        self.cursor = max(self.cursor, min(credit.reached, self._chunks.ready))
        known = self.cursor if sent is None else sent
        self._lost = [i for i in dict.fromkeys(credit.missing) if i < known and i not in self._in_flight]
        return self.send(now)

    def acknowledge(self, credit: Credit, now: float) -> None:
        if (answered := credit.ack_request) is None:
            return
        if sample := self._requests.get(answered):
            self._window.measure(sample[1] * self._chunks.chunk_bytes, now - sample[0])
        self._requests = {number: sample for number, sample in self._requests.items() if number > answered}
        self._in_flight = {index: number for index, number in self._in_flight.items() if number > answered}

    def send(self, now: float) -> list[Publish]:
        """All that credit, the window and the ready chunks allow."""
        chunks, effects = self._chunks, []
        room = self._window.chunks(chunks.chunk_bytes)
        while len(self._in_flight) < room and (self._lost or self.cursor < min(self.upto, chunks.ready)):
            repair, request = bool(self._lost), None
            index = self._lost.pop(0) if repair else self.cursor
            self.cursor += not repair
            number = self._in_flight[index] = next(self._numbers)
            self._since_request += 1
            if self._since_request >= room // 2 or (repair and not self._lost) or index + 1 == chunks.count:
                request, self._since_request = number, 0
                self._requests[number] = (now, len(self._in_flight))
            chunk = chunks.chunk(index, request)
            self.bytes += chunk.size
            effects.append(Publish(self._topic, chunk, qos=0))
        return effects

    def tick(self, now: float) -> list[Publish]:
        return self.probe() if not self.done and self.timer.fires(now) else []

    def probe(self, sent: int | None = None) -> list[Publish]:
        """Repeat the offer, with the number of chunks that have gone out."""
        news = {"sent": self.cursor if sent is None else sent, "ack_request": next(self._numbers)}
        return [] if self.done else [Publish(self._topic, self._offer.model_copy(update=news))]
