"""Which of a model's tensors travel."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

from sdflmq_pso.errors import InputError
from sdflmq_pso.tensors.layout import plain

TRAINABLE = "trainable"

Patterns = str | Iterable[str] | None


@dataclass(frozen=True)
class Selection:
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
            shared.update(trainable if pattern == TRAINABLE else _matching("share", pattern, names))
        return shared, {name for pattern in self.local for name in _matching("local", pattern, names)}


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
    if not found:
        near = [name for name in names if pattern.strip("*.") in name] or names
        raise InputError(
            f"the {argument} pattern {pattern!r} matches no tensor; there are {', '.join(near):.200}"
        )
    return found
