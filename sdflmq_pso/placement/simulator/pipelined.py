"""The worlds that pipeline, as real clients do: chunks queue at each sender, and share each receiver."""

import heapq
import math
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdflmq_pso.errors import InputError
from sdflmq_pso.placement.simulator.worlds import MODEL, Device, Fleet, Timings, World
from sdflmq_pso.placement.tree import Tree
from sdflmq_pso.swarm.swarm import Floats

_CHUNKS = 64
_RATES = re.compile(r"(?:(\d{1,9})[x*])?(\d*\.?\d+)(?:/(\d*\.?\d+))?")


def parse_links(text: str) -> list[tuple[int, float, float]]:
    """Shares of the fleet with their Mbit/s up and down, from text such as "8" or "7x4,3x10/40"."""
    groups = []
    for part in "".join(str(text).lower().split()).split(","):
        count, up, down = match.groups() if (match := _RATES.fullmatch(part)) else (0, 0, 0)
        groups.append((int(count or 1), float(up), float(down or up)))
        if not all(0 < value < math.inf for value in groups[-1]):
            raise InputError(
                f"links must be rates above 0 in Mbit/s, such as '8', '7x4,3x40', or '2/20' for up and "
                f"down, got {text!r:.60}"
            )
    return groups


@dataclass(frozen=True)
class Links(World):
    """Pipelined clients on links of their own, and each site behind one more. Rates are in Mbit/s."""

    model_mb: float = 1.0
    training: float = 0.0
    """Seconds for a usual amount of data, at the fleet's median speed."""
    site_link: float = 10.0
    coordinator_link: float = math.inf
    round_trip: float = 0.03
    """Seconds to the hub broker and back. Within a site it is a thirtieth of this."""

    def __post_init__(self) -> None:
        for label in ("model_mb", "site_link", "coordinator_link", "training", "round_trip"):
            value, least = getattr(self, label), 0 if label in ("training", "round_trip") else 0.001
            if not isinstance(value, int | float) or not (
                least <= value <= 1e6 or (label, value) == ("coordinator_link", math.inf)
            ):
                raise InputError(f"{label} must be from {least} to 1000000, got {value!r}")

    def play(self, tree: Tree, fleet: Fleet, noise: Sequence[float]) -> Timings:
        luck, trained = dict(zip(tree.order, noise, strict=True)), self._training(fleet)
        chunk = 8 * self.model_mb / _CHUNKS
        notices: dict[str, float] = {}
        arrivals: dict[str, float] = {}
        # When each chunk of a client's update has left it.
        sent: dict[str, Floats] = {}

        def carry(senders: Sequence[str], seconds: float, latency: float) -> None:
            through = _share([sent[name].tolist() for name in senders], seconds)
            for name, times in zip(senders, through, strict=True):
                sent[name], arrivals[name] = np.array(times) + latency, times[-1] + latency

        for name in reversed(tree.order):
            device, children = fleet[name], tree.children[name]
            ready = np.full(_CHUNKS, trained[name] * luck[name])
            if children:
                carry(
                    children, chunk / device.down * luck[name], self.round_trip / (30 if device.site else 1)
                )
                ready = np.max([ready, *(sent[child] for child in children)], axis=0)
            notices[name], sent[name] = float(ready[-1]), _queue(ready, chunk / device.up * luck[name])
        for site in {fleet[root].site for root in tree.roots} - {None}:
            carry([root for root in tree.roots if fleet[root].site == site], chunk / self.site_link, 0)
        carry(tree.roots, chunk / self.coordinator_link, self.round_trip / 2)
        return Timings(max(arrivals.values()), notices, arrivals)

    def downloads(self, fleet: Fleet) -> dict[str, float]:
        return {name: self.round_trip + self._crossing(device, device.down) for name, device in fleet.items()}

    def bound(self, fleet: Fleet) -> float:
        trained = self._training(fleet)
        return max(trained[name] + self._crossing(device, device.up) for name, device in fleet.items())

    def slow_the_fastest(self, fleet: Fleet) -> None:
        super().slow_the_fastest(fleet)
        by_link = sorted(fleet.values(), key=lambda device: device.down)
        by_link[-1].up, by_link[-1].down = 0.9 * by_link[0].up, 0.9 * by_link[0].down

    def _crossing(self, device: Device, rate: float) -> float:
        """Seconds for one model between `device`, whose own link has `rate`, and the coordinator."""
        return 8 * self.model_mb / min(rate, self.coordinator_link, self.site_link if device.site else rate)

    def _training(self, fleet: Fleet) -> dict[str, float]:
        work = self.training * float(np.median([device.speed for device in fleet.values()]))
        return {name: work * device.data / device.speed for name, device in fleet.items()}


@dataclass(frozen=True)
class Stream(World):
    """Fast links, and one processor that trains, decodes and encodes. The fields are the work of each."""

    train: float = 15.0
    receive: float = MODEL
    send: float = 4.0

    def play(self, tree: Tree, fleet: Fleet, noise: Sequence[float]) -> Timings:
        notices: dict[str, float] = {}
        arrivals: dict[str, float] = {}
        sent: dict[str, Floats] = {}
        for name, factor in zip(reversed(tree.order), noise, strict=True):
            pace, children = factor / fleet[name].speed, tree.children[name]
            ready = np.full(_CHUNKS, self.train * pace)
            if children:
                # Encoding the sum takes turns with decoding the children's chunks.
                each = (self.receive + self.send / len(children)) * pace / _CHUNKS
                through = _share([np.maximum(sent[child], ready).tolist() for child in children], each)
                arrivals |= {child: times[-1] for child, times in zip(children, through, strict=True)}
                ready = np.max(through, axis=0)
            notices[name], sent[name] = float(ready[-1]), _queue(ready, self.send * pace / _CHUNKS)
        arrivals |= {root: float(sent[root][-1]) for root in tree.roots}
        return Timings(max(arrivals.values()), notices, arrivals)

    def downloads(self, fleet: Fleet) -> dict[str, float]:
        return {name: self.receive / device.speed for name, device in fleet.items()}


def _queue(ready: Floats, seconds: float) -> Floats:
    """When each item is through a link that takes `seconds` for one. `ready` is in rising order."""
    served = seconds * np.arange(ready.size)
    return np.asarray(np.maximum.accumulate(ready - served) + served + seconds)


def _share(ready: list[list[float]], seconds: float) -> list[list[float]]:
    """As `_queue` for several senders, of which those that have an item ready take turns."""
    through: list[list[float]] = [[] for _ in ready]
    waiting, now = sorted((times[0], sender) for sender, times in enumerate(ready)), 0.0
    turns: deque[int] = deque()
    while waiting or turns:
        now = now if turns else max(now, waiting[0][0])
        while waiting and waiting[0][0] <= now:
            turns.append(heapq.heappop(waiting)[1])
        sender, now = turns.popleft(), now + seconds
        through[sender].append(now)
        if len(through[sender]) < len(ready[sender]):
            heapq.heappush(waiting, (ready[sender][len(through[sender])], sender))
    return through
