"""The processor time of pso-race's `ask` and `tell`, once 200 trials have been told.

python -m benchmarks.tuning.asking
"""

import time

import numpy as np

from sdflmq_pso.tuning import create_search

SPACE = {"lr": "1e-4:1:log", "neurons": "8:256", "layers": "1:5", "epochs": "1:50", "activation": "relu,tanh"}
FROM, TO = 200, 230

if __name__ == "__main__":
    search, rng, times = create_search("pso-race", SPACE, budget=10_000), np.random.default_rng(0), []
    while len(search.trials) < TO:
        began = time.process_time()
        trial = search.ask()
        asked = time.process_time()
        level = abs(np.log(trial.config["lr"] / 0.02)) + 20 / trial.config["neurons"]
        curve = search.trials[trial.number].curve if trial.trained else []
        more = [
            level + 3 / round + rng.normal(0, 0.2) for round in range(trial.trained + 1, trial.rounds + 1)
        ]
        search.tell(trial, curve + more)
        if len(search.trials) >= FROM:
            times.append((asked - began, time.process_time() - asked))
    for name, own in zip(("ask", "tell"), np.transpose(times), strict=True):
        print(f"{name}: median {np.median(own):.3f} s, at most {own.max():.3f} s, in {len(own)} calls")
