"""Run folders whose `agreed` still spells out text features, or does not say if the data was generated."""

import math
from collections.abc import Mapping
from typing import Any

from sdflmq_pso.tasks.hashing import WORD, alias, hashed
from sdflmq_pso.tasks.maintenance.machines import SENSORS


def upgraded(task: str, agreed: Mapping[str, Any]) -> dict[str, Any]:
    if task == "maintenance":
        return {**agreed, **{what: list(map(alias, agreed[what])) for what in ("errors", "models")}}
    if task != "csv":
        return dict(agreed)
    features = [
        {"name": own["name"], "buckets": WORD, "hashes": list(map(hashed, own["categories"]))}
        if "categories" in own
        else own
        for own in agreed["features"]
    ]
    scales = {alias(label): scale for label, scale in agreed.get("scales", {}).items()}
    return {**agreed, "features": features} | ({"scales": scales} if scales else {})


def was_generated(task: str, summary: Mapping[str, Any], first: Any) -> bool:
    """Where a folder does not say, it counts as real unless it shows the figures of the generated data.

    `first` is the record of its first round.
    """
    agreed = summary.get("agreed") or {}
    if "generated" in agreed or not agreed:
        return bool(agreed.get("generated"))
    match task:
        case "csv":
            state = {"name": "state", "categories": ["closed", "open"]}
            names = {agreed["target"], *(own["name"] for own in agreed["features"])}
            alike = state in agreed["features"] and names <= {"load", "outside", "state"}
            return alike or not summary["params"]["target"]
        case "maintenance":
            # Generated sensors drift upwards before each failure, which raises every mean a little.
            shifts = [(agreed["sensors"][name]["mean"] - mean) / std for name, (mean, std) in SENSORS.items()]
            return all(0.03 < shift < 0.3 for shift in shifts)
        case "mlp":
            return first.examples in (640 * len(first.contributors), 512 * len(first.contributors))
        case "traffic":
            from sdflmq_pso.tasks.traffic.task import generate

            return bool(agreed["scales"]) and all(
                math.isclose(own["mean"], generate(name).scale()["mean"])
                for name, own in agreed["scales"].items()
            )
    return False
