"""One model can travel in several layouts: with or without a wrapper's prefix, and with tied tensors once.

A client offers its `state_dict` as it is, with the ties as `aliases`. The coordinator settles on a layout
that all of them can read, and each client takes that over from the global model.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from sdflmq_pso.tensors.schema import Schema, Spec
from sdflmq_pso.tensors.weights import Weights

# What torch.compile, the parallel wrappers, Opacus and activation checkpointing put into a name.
_WRAPPERS = frozenset({"_orig_mod", "module", "_module", "_checkpoint_wrapped_module"})


def plain(name: str) -> str:
    """The name that a tensor has in the model without its wrappers."""
    *path, last = name.split(".")
    return ".".join([*(part for part in path if part not in _WRAPPERS), last])


def counterparts(names: Collection[str], others: Collection[str]) -> dict[str, str]:
    """For each of `names`, the one of `others` that means the same tensor, where there is one."""
    if set(names) == set(others):
        return {name: name for name in names}
    by_plain = {plain(other): other for other in others}
    if len(by_plain) < len(others) or len({plain(name) for name in names}) < len(names):
        # Here `module` tells two tensors apart, so it is no wrapper.
        return {name: name for name in set(names) & set(others)}
    return {name: by_plain[plain(name)] for name in names if plain(name) in by_plain}


def all_names(schema: Schema) -> dict[str, Spec]:
    """Each name and alias, with the tensor that holds its values."""
    tied = {alias: spec for spec in schema.specs for alias in spec.aliases}
    return tied | {spec.name: spec for spec in schema.specs}


def mismatch(own: Schema, agreed: Schema) -> str | None:
    """Why a client that offers `own` cannot work in the layout `agreed`, if it cannot."""
    if own == agreed:
        return None
    holders = all_names(agreed)
    specs = _renamed(own, holders)
    untied = Schema(replace(spec, name=name) for name, spec in holders.items())
    if change := Schema(specs).difference(untied):
        return change
    ties = _ties(specs)
    for name, holder in holders.items():
        if name != holder.name and frozenset((name, holder.name)) not in ties:
            return f"tensor {name!r} travels as {holder.name!r}, but this client sends the two apart"
    return None


def same_tensors(one: Schema, other: Schema) -> bool:
    """Whether the weights of either fit a model of the other, whatever is tied or wrapped."""
    first, second = (
        {(plain(name), spec.shape) for name, spec in all_names(schema).items()} for schema in (one, other)
    )
    return first == second


def commonest(offers: Mapping[str, Schema]) -> tuple[Schema, int]:
    """The layout that most clients can work in, and their number. A tie goes to the first that came."""
    models = {
        schema: frozenset((plain(spec.name), spec.shape, spec.dtype) for spec in schema.specs)
        for schema in set(offers.values())
    }
    model, _ = Counter(models[schema] for schema in offers.values()).most_common(1)[0]
    alike = [schema for schema in offers.values() if models[schema] == model]
    plainest = min(dict.fromkeys(alike), key=lambda schema: sum(len(spec.name) for spec in schema.specs))
    chosen = Schema(replace(spec, aliases=()) for spec in plainest.specs)
    return chosen, sum(not mismatch(schema, chosen) for schema in alike)


def with_statistics(stored: Schema, offered: Schema) -> Schema:
    """`stored`, and the running statistics that only `offered` has. A stored model may lack those."""
    known = counterparts(offered.spans, all_names(stored))
    added = [spec for spec in offered.specs if spec.buffer and not spec.frozen and spec.name not in known]
    return Schema([*stored.specs, *(replace(spec, aliases=()) for spec in added)]) if added else stored


def settle(weights: Weights, agreed: Schema, offers: Iterable[Schema]) -> Weights:
    """`weights` under the names of `agreed`, with the ties that every client has, and the buffers of any."""
    holders = all_names(agreed)
    offered = [_renamed(schema, holders) for schema in {id(schema): schema for schema in offers}.values()]
    ties = set.intersection(*map(_ties, offered)) if offered else set()
    buffers = {spec.name for specs in offered for spec in specs if spec.buffer}
    frozen = buffers & {spec.name for specs in offered for spec in specs if spec.frozen or not spec.buffer}
    kept: dict[str, Spec] = {}
    first: dict[str, str] = {}
    for earlier, later in sorted(map(sorted, ties)):
        first.setdefault(later, earlier)
    for name, spec in sorted(holders.items()):
        holder = kept.get(first.get(name, ""))
        if holder and (holder.shape, holder.dtype) == (spec.shape, spec.dtype):
            kept[holder.name] = replace(holder, aliases=(*holder.aliases, name))
        else:
            kept[name] = Spec(name, spec.shape, spec.dtype, name in buffers, frozen=name in frozen)
    schema = Schema(kept.values())
    if not schema.difference(weights.schema):
        return Weights(schema, weights.pools)
    given = all_names(weights.schema)
    source = counterparts(holders, given)
    return Weights.of({name: weights.view(given[source[name]]) for name in kept}, schema)


def _renamed(schema: Schema, names: Collection[str]) -> list[Spec]:
    new = counterparts(schema.spans, names)
    return [
        replace(s, name=new.get(s.name, s.name), aliases=tuple(new[a] for a in s.aliases if a in new))
        for s in schema.specs
    ]


def _ties(specs: Iterable[Spec]) -> set[frozenset[str]]:
    """Each pair of names for one tensor. In an offer, every one of them lists all the others."""
    return {frozenset((spec.name, alias)) for spec in specs for alias in spec.aliases if alias != spec.name}
