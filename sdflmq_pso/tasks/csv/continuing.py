"""Whether a new survey fits the model of an earlier one."""

from collections.abc import Mapping
from typing import Any

from sdflmq_pso.tasks.tables.spelling import key

Agreed = Mapping[str, Any]

_SCALING = ("mean", "std", "change", "scales", "cycles")


def continued(live: Agreed, new: Agreed) -> tuple[dict[str, Any], bool]:
    """`new`, with the columns and scaling of `live` if it fits them, and whether it does."""
    columns = {key(own["name"]) for own in new["features"]} | {key(new["target"] or "")}
    agreed = dict(new)
    if "split" in new and "split" in live and columns >= set(map(key, live["split"])):
        agreed["split"] = live["split"]
    if not _fits(live, new):
        return agreed, False
    agreed |= {name: live[name] for name in _SCALING if name in live}
    # Tonight's spellings of the names, which are those of the clients' files.
    features = [
        {**old, "name": own["name"]} for old, own in zip(live["features"], new["features"], strict=True)
    ]
    earlier, later = live.get("markers", {}), new.get("markers", {})
    markers = {name: sorted({*earlier.get(name, ()), *later.get(name, ())}) for name in earlier | later}
    return agreed | {"features": features} | ({"markers": markers} if markers else {}), True


def _fits(live: Agreed, new: Agreed) -> bool:
    """A category, a client's scale or a cycle may vanish. A new one needs inputs that the model lacks."""
    return (
        _form(live) == _form(new)
        and all(set(new.get(name, ())) <= set(live.get(name, ())) for name in ("scales", "cycles"))
        and all(
            set(own.get("hashes", ())) <= set(old.get("hashes", ()))
            for old, own in zip(live["features"], new["features"], strict=True)
        )
    )


def _form(agreed: Agreed) -> list[Any]:
    return [
        *map(agreed.get, ("kind", "model", "dated", "unit")),
        key(agreed["target"] or ""),
        [name.casefold() for name in agreed.get("classes", ())],
        [(key(own["name"]), own.get("buckets"), own.get("unit")) for own in agreed["features"]],
    ]
