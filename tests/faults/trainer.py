"""A NumPy client whose update follows from its name and the round, so that any model can be recomputed.

Each update adds to the model, so a wrong sum in any round stays visible in all later ones.
"""

import ctypes
import fcntl
import json
import sys
import time
import zlib
from pathlib import Path

import numpy as np

import sdflmq_pso as fl
from sdflmq_pso.console import command


def contribution(name, round, size):
    """The change that `name` makes to the model in `round`, and its examples."""
    rng = np.random.default_rng([zlib.crc32(name.encode()), round])
    return rng.random(size, np.float32) - 0.5, int(rng.integers(50, 150))


def sample(weights):
    return weights[:: max(1, len(weights) // 32)].tolist()


def train(url, folder, name, size, seconds=0.0, holds_gil=0, more_tensors=0, leave_after=None, **options):
    """It trains for `seconds`, and then for `holds_gil` more in which no other thread runs."""
    folder, model = Path(folder), {"w": np.zeros(size, np.float32)}
    model |= {f"layers.{index}.bias": np.ones(8, np.float32) for index in range(more_tensors)}

    def note(event, **fields):
        with (folder / f"{name}.jsonl").open("a") as file:
            print(json.dumps({"event": event, "time": time.monotonic(), **fields}), file=file)

    def pass_gate(round):
        if (gate := folder / f"{name}.{round}.gate").exists():
            with gate.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH)

    def evaluate(_):
        note("evaluating")
        pass_gate("evaluation")
        return {}

    with command(), fl.join(url, name=name, model=model, evaluate=evaluate, **options) as member:
        note("connected")
        for step in member.rounds():
            note("began", round=step.round, sample=sample(model["w"]))
            time.sleep(seconds)
            pass_gate(step.round)
            ctypes.PyDLL(None).sleep(holds_gil)
            change, examples = contribution(name, step.round, size)
            model["w"] += change
            step.submit(examples)
            note("submitted", round=step.round)
            if step.round == leave_after:
                break
    np.save(folder / f"{name}.npy", model["w"])


if __name__ == "__main__":
    train(**json.loads(sys.argv[1]))
