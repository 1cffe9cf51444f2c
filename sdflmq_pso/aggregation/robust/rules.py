"""The rules that `--aggregate` can name."""

import math
from collections.abc import Callable, Collection
from functools import partial
from pkgutil import resolve_name

from sdflmq_pso.aggregation.robust.base import Combiner
from sdflmq_pso.aggregation.robust.trimming import Median, TrimmedMean
from sdflmq_pso.aggregation.robust.whole import Function, Krum, OwnRule
from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors.weights import Weights

Rule = Callable[[Weights, Collection[str], int], Combiner]

RULES: dict[str, Rule] = {"median": Median, "trimmed-mean": TrimmedMean, "krum": Krum}


def rule_of(aggregate: str | Function) -> Rule:
    """By its name, or for a user's function, which may be given as `module:function`."""
    if not isinstance(aggregate, str):
        return partial(OwnRule, aggregate)
    if aggregate in RULES:
        return RULES[aggregate]
    try:
        function = resolve_name(aggregate)
    except Exception as error:
        raise InputError(
            f"cannot load aggregate {aggregate!r:.80}: {type(error).__name__}: {error}"
        ) from error
    if not callable(function):
        raise InputError(f"aggregate {aggregate!r:.80} is not a function")
    return partial(OwnRule, function)


def bad_clients(share: float, clients: int) -> int:
    """How many of them a rule has to withstand. Any share above 0 means at least one."""
    return max(math.floor(share * clients + 1e-9), share > 0)
