"""Names the arrays inside dicts, lists and tuples by their paths, as in `layers.0.kernel`."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, TypeVar

from sdflmq_pso.errors import InputError

T = TypeVar("T")

CONTAINERS = (Mapping, list, tuple)
_MAX_DEPTH = 64


def flatten(model: Any) -> dict[str, Any]:
    """Each array by its path. A part without any array, such as a list of labels, is one entry."""
    entries: dict[str, Any] = {}
    for name, value, _ in walk(model):
        if name in entries:
            raise InputError(f"two of the model's tensors have the name {name!r}")
        entries[name] = value
    return entries


def walk(
    node: Any, prefix: str = "", above: tuple[Any, ...] = ()
) -> Iterator[tuple[str, Any, tuple[Any, ...]]]:
    """Each entry's name and value, with the containers around it from the outside in."""
    above = (*above, node)
    if len(above) > _MAX_DEPTH:
        raise InputError(f"the model holds itself, or is nested more than {_MAX_DEPTH} levels deep")
    for key, value in _children(node):
        if not isinstance(key, str | int):
            raise InputError(f"the model's keys must be names or numbers, got a {type(key).__name__}")
        if isinstance(value, CONTAINERS) and _holds_array(value):
            yield from walk(value, f"{prefix}{key}.", above)
        else:
            yield f"{prefix}{key}", value, above


def is_empty(value: Any) -> bool:
    """JAX has None or an empty tuple in the place of a layer without parameters."""
    if isinstance(value, CONTAINERS):
        return all(is_empty(child) for _, child in _children(value))
    return value is None


def is_mutable(container: Any) -> bool:
    return isinstance(container, MutableMapping | list)


def replace(node: Any, values: Mapping[str, Any], prefix: str = "") -> Any:
    """Put `values` in the places that they name, and return `node`, or a new one if it is immutable."""
    changes = {}
    for key, old in _children(node):
        new = values.get(f"{prefix}{key}", old)
        if isinstance(old, CONTAINERS) and _holds_array(old):
            new = replace(old, values, f"{prefix}{key}.")
        if new is not old:
            changes[key] = new
    if changes and not is_mutable(node):
        return _rebuilt(node, dict(_children(node)) | changes)
    for key, new in changes.items():
        node[key] = new
    return node


def in_order(arrays: Mapping[str, T]) -> dict[str, T]:
    """By name, with `2` before `10`, so that the values of a model that was a list are that list."""
    names = sorted(arrays, key=lambda name: [p.zfill(9) if p.isdecimal() else p for p in name.split(".")])
    return {name: arrays[name] for name in names}


def _children(node: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(node, Mapping):
        return node.items()
    return zip(node._fields, node, strict=True) if hasattr(node, "_fields") else enumerate(node)


def _holds_array(node: Any, depth: int = 0) -> bool:
    """Past the deepest level that is allowed this says yes, so that `walk` gets there and refuses."""
    if depth > _MAX_DEPTH or not isinstance(node, CONTAINERS):
        return depth > _MAX_DEPTH or hasattr(node, "shape")
    return any(_holds_array(child, depth + 1) for _, child in _children(node))


def _rebuilt(node: Any, children: dict[Any, Any]) -> Any:
    kind: Any = type(node)
    if hasattr(node, "_fields"):
        return kind(**children)
    try:
        return kind(children if isinstance(node, Mapping) else children.values())
    except TypeError:
        raise InputError(
            f"the model's {kind.__name__} is read-only, as are its arrays: pass a dict"
        ) from None
