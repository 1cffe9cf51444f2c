"""The CPU time that `compact` takes for real updates of the large perceptron, on one thread.

OMP_NUM_THREADS=1 python -m benchmarks.compression.encoding
"""

import time
from statistics import median

from benchmarks.compression.models import CASES
from sdflmq_pso.tensors.compact import payload
from sdflmq_pso.tensors.compact.encoder import compact, effort_for
from sdflmq_pso.tensors.torch_models import Module

SEED, ROUNDS = 11, 10


def timed(action, *arguments):
    began = time.process_time()
    return action(*arguments), time.process_time() - began


def main():
    case = CASES["large"]
    model, share = case.first_model(SEED), case.shares(SEED)[0]
    adapter = Module(model)
    for title, contributors in (("one client's update", 1), ("at the rate of a sum of ten", 10)):
        remainder, seconds = None, []
        for round in range(ROUNDS):
            base = adapter.read()
            case.train(model, share, round)
            packed, encoding = timed(compact, adapter.read(), base, effort_for(contributors), remainder)
            seconds.append((encoding, timed(payload.apply, packed.payload, base)[1]))
            remainder = packed.remainder
            adapter.write(base)
        for step, own in zip(("encoding", "decoding"), zip(*seconds, strict=True), strict=True):
            print(f"{title}, {step}: {median(own):.3f} s ({min(own):.3f} to {max(own):.3f})")


if __name__ == "__main__":
    main()
