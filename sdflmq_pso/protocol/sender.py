"""The sending end of a transfer, over a broker that may drop, repeat and delay what it has acknowledged.

The receiver grants credit, so no broker queue overflows, and the sender keeps to its link's pace. Only the
sender keeps a timer: it repeats its offer, and the receiver answers with the chunks that it lacks.
"""

from collections.abc import Iterator
from itertools import count

from sdflmq_pso.protocol.chunks import Chunks
from sdflmq_pso.protocol.events import Publish
from sdflmq_pso.protocol.messages import Credit, Offer
from sdflmq_pso.protocol.window import Window

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 4.0


class RetryTimer:
    """Fires ever less often until there is progress. `stalls` counts its firings since then."""

    def __init__(self, now: float, leeway: float = 0.0) -> None:
        self._leeway = leeway
        self.reset(now)

    def reset(self, now: float) -> None:
        self.stalls, self._due = 0, now + FIRST_PAUSE + self._leeway

    def fires(self, now: float) -> bool:
        if now < self._due:
            return False
        self.stalls += 1
        self._due = now + min(FIRST_PAUSE * 2 ** min(self.stalls, 8), LONGEST_PAUSE) + self._leeway
        return True


class Sender:
    """Without a `window` the receiver lacks the feature `streaming`, and only its credit sets the pace.

    Messages are numbered from `numbers`. One whose number is its `ask` is answered, which shows that all
    before it have arrived or are lost. Senders that reach one receiver share their numbers.
    Where the chunks go by another sender, and this one only repairs, `sent` is that one's cursor.
    """

    def __init__(
        self,
        chunks: Chunks,
        offer: Offer,
        topic: str,
        window: Window | None,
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
        # By chunk, the number under which it is on its way.
        self._in_flight: dict[int, int] = {}
        # By ask, when it left and how many chunks were then on their way.
        self._asks: dict[int, tuple[float, int]] = {}
        self._lost: list[int] = []
        self._unasked = 0

    @property
    def paced(self) -> bool:
        return self._window is not None

    def start(self, now: float, credit: int = 0) -> list[Publish]:
        """Offer, and send up to `credit` chunks at once."""
        self.upto, ask = credit, None
        if self._window:
            self._window.restart()
            self._asks[ask := next(self._numbers)] = (now, 0)
        chunks = self.send(now)
        return [
            Publish(self._topic, self._offer.model_copy(update={"ask": ask}), qos=0 if chunks else 1),
            *chunks,
        ]

    def credit(self, credit: Credit, now: float, sent: int | None = None) -> list[Publish]:
        if self.done or credit.id != self._offer.id:
            return []
        self.acknowledge(credit, now)
        if self._window and (manifest := self._offer.manifest) and manifest.tensors:
            # The receiver has them, so no repeat needs to.
            self._offer = self._offer.model_copy(
                update={"manifest": manifest.model_copy(update={"tensors": ()})}
            )
        if credit.done:
            self.done = True
            return []
        if credit.upto > self.upto or (credit.missing and not self._window):
            self.timer.reset(now)
        self.upto = max(self.upto, credit.upto)
        if self._window and credit.ask is None:
            return self.probe(sent)  # The receiver has reconnected.
        # A receiver that has part of the model from before says so, and the rest of that part is `missing`.
        self.cursor = max(self.cursor, min(credit.reached, self._chunks.ready))
        known = self.cursor if sent is None else sent
        self._lost = [i for i in dict.fromkeys(credit.missing) if i < known and i not in self._in_flight]
        return self.send(now)

    def acknowledge(self, credit: Credit, now: float) -> None:
        if not self._window or (ask := credit.ask) is None:
            return
        if sample := self._asks.get(ask):
            self._window.measure(sample[1] * self._chunks.chunk_bytes, now - sample[0])
        self._asks = {number: sample for number, sample in self._asks.items() if number > ask}
        self._in_flight = {index: number for index, number in self._in_flight.items() if number > ask}

    def send(self, now: float) -> list[Publish]:
        """All that credit, the window and the ready chunks allow."""
        chunks, effects = self._chunks, []
        room = self._window.chunks(chunks.chunk_bytes) if self._window else chunks.count
        while len(self._in_flight) < room and (self._lost or self.cursor < min(self.upto, chunks.ready)):
            repair, ask = bool(self._lost), None
            index = self._lost.pop(0) if repair else self.cursor
            self.cursor += not repair
            if self._window:
                number = self._in_flight[index] = next(self._numbers)
                self._unasked += 1
                if self._unasked >= room // 2 or (repair and not self._lost) or index + 1 == chunks.count:
                    ask, self._unasked = number, 0
                    self._asks[ask] = (now, len(self._in_flight))
            chunk = chunks.chunk(index, ask)
            self.bytes += chunk.size
            effects.append(Publish(self._topic, chunk, qos=0))
        return effects

    def tick(self, now: float, sent: int | None = None) -> list[Publish]:
        return self.probe(sent) if not self.done and self.timer.fires(now) else []

    def probe(self, sent: int | None = None) -> list[Publish]:
        """Repeat the offer, with the number of chunks that have gone out."""
        ask = next(self._numbers) if self._window else None
        offer = self._offer.model_copy(update={"sent": self.cursor if sent is None else sent, "ask": ask})
        return [] if self.done else [Publish(self._topic, offer)]
