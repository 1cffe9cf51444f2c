"""Rules that need every update whole, and so the memory of one model for each root."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from sdflmq_pso.aggregation.differences import blocks, difference
from sdflmq_pso.aggregation.robust.base import Combiner
from sdflmq_pso.aggregation.robust.trimming import median
from sdflmq_pso.errors import InputError, calling
from sdflmq_pso.tensors import nested
from sdflmq_pso.tensors.layout import all_names
from sdflmq_pso.tensors.schema import Span
from sdflmq_pso.tensors.weights import Array, FiniteCheck, Weights

Function = Callable[[list[tuple[dict[str, Array], int]]], Any]

# Krum works on blocks of about this many values of all updates together.
_BLOCK_VALUES = 2**20


class _Whole(Combiner):
    def __init__(self, origin: Weights, roots: Collection[str], bad: int) -> None:
        super().__init__(origin, roots, bad)
        self._updates: defaultdict[str, Weights] = defaultdict(lambda: Weights.zeros(origin.schema))

    def take(self, root: str, span: Span, values: Array) -> None:
        self._updates[root][span][:] = values

    def _hand_over(self) -> dict[str, Weights]:
        """In the order of the roots' names."""
        return {root: self._updates.pop(root) for root in sorted(self.examples)}


class Krum(_Whole):
    """Takes the update that is closest to its nearest others (Blanchard et al. 2017).

    Only parameters are compared, since a bad change could hide behind the far larger differences between
    honest counters and running statistics. Those get their median.
    """

    def finish(self) -> dict[str, float]:
        updates, schema = self._hand_over(), self.origin.schema
        count = len(updates)
        nearest = max(1, count - min(self.bad, (count - 3) // 2) - 2)
        distances = np.sort(self._squared_distances(list(updates.values())))
        # The first of each row is the update's distance from itself.
        chosen = list(updates)[int(distances[:, 1 : nearest + 1].sum(axis=1).argmin())]
        for span in schema.spans.values():
            if any(schema.parameters_in(span)):
                self.weights[span][:] = updates[chosen][span]
                continue
            for block in blocks(span):
                self.weights[block][:] = median([update[block] for update in updates.values()])
        return {root: float(root == chosen) for root in updates}

    def _squared_distances(self, updates: list[Weights]) -> Array:
        origin, products = self.origin, np.zeros((len(updates), len(updates)))
        step = max(1, _BLOCK_VALUES // len(updates))
        with np.errstate(over="ignore", invalid="ignore"):
            for pool, first, end, _ in origin.schema.parameters:
                for start in range(first, end, step):
                    span = Span(pool, start, min(start + step, end))
                    changes = np.stack([difference(update[span], origin[span]) for update in updates])
                    products += changes @ changes.T
            lengths = products.diagonal()
            distances = lengths[:, None] + lengths - 2 * products
        # An update whose squares overflow is far from all.
        return np.where(np.isfinite(distances), distances, np.inf)


class OwnRule(_Whole):
    """A user's `function`, from a list of `(weights, examples)` to weights."""

    def __init__(self, function: Function, origin: Weights, roots: Collection[str], bad: int) -> None:
        super().__init__(origin, roots, bad)
        self._function = function

    def finish(self) -> dict[str, float]:
        updates = [(_tensors(update), self.examples[root]) for root, update in self._hand_over().items()]
        names = list(updates[0][0])
        with calling("aggregate="):
            given = self._function(updates)
        if isinstance(given, list | tuple) and len(given) == len(names):
            given = dict(zip(names, given, strict=True))
        if not isinstance(given, Mapping):
            raise InputError(f"aggregate= must return tensors by name, like those it gets, got {given!r:.80}")
        if unknown := given.keys() - names:
            raise InputError(f"aggregate= returned {unknown.pop()!r:.80}, which is not a tensor of the model")
        for spec in self.origin.schema.specs:
            _store(given.get(spec.name), spec.name, self.weights.view(spec))
        try:
            FiniteCheck(self.origin).check_all(self.weights)
        except InputError as error:
            raise InputError(f"aggregate= returned a model whose {error}") from None
        return {}


def _tensors(update: Weights) -> dict[str, Array]:
    """Half floats stay `float32`, as in the global model."""
    return nested.in_order({name: update.view(spec) for name, spec in all_names(update.schema).items()})


def _store(given: Any, name: str, tensor: Array) -> None:
    if given is None:
        raise InputError(f"aggregate= returned no tensor {name!r}")
    with calling(f"reading {name!r} from what aggregate= returned"):
        values = np.asarray(given)
    if values.dtype.kind not in "fiub" or values.shape != tensor.shape:
        found = f"{values.dtype} of shape {values.shape}"
        raise InputError(f"aggregate= returned {name!r} as {found}, not as numbers of shape {tensor.shape}")
    if tensor.dtype.kind != "f" and values.dtype.kind == "f":
        if not np.isfinite(values).all():
            raise InputError(f"aggregate= returned NaN or an infinity for the integers of {name!r}")
        values = np.rint(values)
    with np.errstate(over="ignore"):
        tensor[...] = values
