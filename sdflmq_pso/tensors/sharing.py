"""Which of a model's tensors travel."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors.layout import plain

TRAINABLE = "trainable"
# The running statistics of normalisation layers, as torch and Keras name them.
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked", "moving_mean", "moving_variance")

Patterns = str | Iterable[str] | None


@dataclass(frozen=True)
class Sharing:
    """Without `share`, everything travels. `local` is taken out of that."""

    share: tuple[str, ...] | None = None
    local: tuple[str, ...] = ()

    @classmethod
    def of(cls, share: Patterns = None, local: Patterns = None) -> Self:
        return cls(None if share is None else _patterns("share", share), _patterns("local", local))

    def split(self, names: Collection[str], trainable: Collection[str]) -> tuple[set[str], set[str]]:
        """The names that `share` chooses, and those that `local` does."""
        shared = set(names) if self.share is None else set()
        for pattern in self.share or ():
            if pattern == TRAINABLE and not trainable:
                raise InputError('share="trainable" finds no tensor that requires a gradient: give patterns')
            if pattern == TRAINABLE:
                # Statistics follow the data even in a frozen layer, and the weights are trained to fit them.
                shared.update(trainable, filter(is_statistic, names))
            else:
                shared.update(_matching("share", pattern, names))
        return shared, {name for pattern in self.local for name in _matching("local", pattern, names)}


def is_statistic(name: str) -> bool:
    # TensorFlow ends a variable's name with ":0", and Flax keeps statistics in a collection of their own.
    return name.removesuffix(":0").endswith(_STATISTICS) or "batch_stats" in name.split(".")


def _patterns(argument: str, given: Patterns) -> tuple[str, ...]:
    if given is None:
        return ()
    patterns = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise InputError(
            f"{argument} must be patterns over tensor names, as in ['head.*'], got {given!r:.80}"
        )
    return patterns


def _matching(argument: str, pattern: str, names: Collection[str]) -> list[str]:
    # A name may hold brackets, which a pattern reads as a set of characters.
    if pattern in names:
        return [pattern]
    found = [name for name in names if fnmatchcase(name, pattern) or fnmatchcase(plain(name), pattern)]
    # The name of a layer, or of a nested dict, means all that is in it.
    found = found or [name for name in names if plain(name).startswith(f"{pattern}.")]
    if not found:
        near = [name for name in names if pattern.strip("*.") in name] or names
        raise InputError(
            f"the {argument} pattern {pattern!r} matches no tensor; there are {', '.join(near):.200}"
        )
    return found
