"""The coordinator of one run: ADDRESS RULE SEED. It prints the curve, and what the slow clients weighed."""

import json
import sys
import tempfile
import threading
import time
from contextlib import nullcontext
from unittest.mock import patch

import sdflmq_pso as fl
from benchmarks.stragglers import task
from benchmarks.stragglers.task import CLIENTS, ROUNDS, SHARE_OF_TIME, SLOWDOWN, STEP_SECONDS, STEPS

FAST_ROUND = STEPS * STEP_SECONDS
SECONDS = ROUNDS * SLOWDOWN * FAST_ROUND * SHARE_OF_TIME
GRACE = {"grace": FAST_ROUND / 4}
# An update arrives SLOWDOWN rounds behind, and stands in for as many again.
STALENESS = GRACE | {"staleness": 3 * SLOWDOWN}
RULES = {
    "wait": {},
    "grace": GRACE,
    "fedbuff": STALENESS,
    "staleness": STALENESS,
    "budget": {"round_budget": FAST_ROUND},
}


def fedbuff(examples, behind, uses):
    """A late update counts once, over the root of its age (Nguyen et al. 2022)."""
    return 0.0 if uses else examples / (1 + behind) ** 0.5


def coordinate(address, rule, seed, out):
    curve, began = [], []

    def configure(number):
        began.append(time.monotonic())
        return {}

    def evaluate(model):
        curve.append((round(time.monotonic() - began[0], 3), *task.scores(model).values()))
        if rule != "wait" and curve[-1][0] >= SECONDS:
            threading.Thread(target=handle.stop).start()
        return {}

    settings = RULES[rule] | {"rounds": ROUNDS if rule == "wait" else 10**6, "codec": "binary", "seed": seed}
    task.load("test")
    handle = fl.start_coordinator(
        address, min_clients=CLIENTS, configure=configure, evaluate=evaluate, out=out, **settings
    )
    records = handle.result().rounds
    slow = [share for record in records for name, share in record.weights.items() if name.startswith("slow")]
    return {
        "curve": curve,
        "slow_weight": round(sum(slow) / len(records), 4),
        "retried": sum(record.attempts > 1 for record in records),
    }


if __name__ == "__main__":
    address, rule, seed = sys.argv[1:]
    weight = patch("sdflmq_pso.coordinator.stragglers.stand_ins.stand_in_weight", fedbuff)
    with tempfile.TemporaryDirectory() as out, weight if rule == "fedbuff" else nullcontext():
        print(json.dumps(coordinate(address, rule, int(seed), out)))
