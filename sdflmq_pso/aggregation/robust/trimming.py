"""The median and the trimmed mean, value by value (Yin et al. 2018). Claims of examples count for nothing."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from sdflmq_pso.aggregation.robust.base import Combiner
from sdflmq_pso.tensors.schema import Span
from sdflmq_pso.tensors.weights import Array, Weights


def trimmed_mean(updates: Sequence[Array], cut: int) -> Array:
    """Without the `cut` lowest and highest at each position, but with at least the one or two in the middle.

    Integers always get their median, rounded down.
    """
    ranked = np.stack(updates, axis=1)
    ranked.sort()
    floats, most = ranked.dtype.kind == "f", (len(updates) - 1) // 2
    cut = min(cut, most) if floats else most
    kept = ranked[:, cut : len(updates) - cut]
    low, high = kept[:, 0], kept[:, -1]
    if not floats:
        return np.asarray((low >> 1) + (high >> 1) + (low & high & 1))
    with np.errstate(over="ignore", invalid="ignore"):
        mean: Array = np.einsum("ij->i", kept, dtype=np.float64) / kept.shape[1]
    # Rounding must not move a value on which all agree.
    return mean.clip(low, high)


def median(updates: Sequence[Array]) -> Array:
    return trimmed_mean(updates, len(updates))


class TrimmedMean(Combiner):
    chunkwise = True

    def __init__(self, origin: Weights, roots: Collection[str], bad: int) -> None:
        super().__init__(origin, roots, bad)
        self._waiting: defaultdict[Span, list[Array]] = defaultdict(list)

    def announce(self, root: str, examples: int) -> None:
        super().announce(root, examples)
        for span in () if self.unheard else list(self._waiting):
            self._settle(span)

    def take(self, root: str, span: Span, values: Array) -> None:
        self._waiting[span].append(values)
        self._settle(span)

    def finish(self) -> dict[str, float]:
        assert not self._waiting
        return dict.fromkeys(self.examples, 1 / len(self.examples))

    def _settle(self, span: Span) -> None:
        if not self.unheard and len(self._waiting[span]) == len(self.examples):
            self.weights[span][:] = self._combine(self._waiting.pop(span))

    def _combine(self, updates: Sequence[Array]) -> Array:
        return trimmed_mean(updates, self.bad)


class Median(TrimmedMean):
    def _combine(self, updates: Sequence[Array]) -> Array:
        return median(updates)
