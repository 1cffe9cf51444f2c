"""`pso` against `random` over a real Mosquitto, with ten local clients of which seven are slowed most.

python benchmarks/placement/emulated.py [SEED...]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from sdflmq_pso.api.functions import run

RESULTS = Path(__file__).with_name("emulated.jsonl")
SLOW = {"client-*": 40, "client-3": 5, "client-6": 12, "client-8": 12}
ROUNDS = 20


def measure(placement, seed):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "run"
        run(
            "mlp",
            clients=10,
            rounds=ROUNDS,
            evaluate_every=ROUNDS,
            params={"neurons": 128},
            emulate_slow=SLOW,
            engine="mosquitto",
            placement=placement,
            depth=2,
            width=2,
            seed=seed,
            out=out,
        )
        rounds = [json.loads(line) for line in (out / "rounds.jsonl").read_text().splitlines()]
    holders = sorted(set(rounds[-1]["parent"].values()) - {None})
    return {"delays": [round(one["delay"], 3) for one in rounds], "last_aggregators": holders}


def main():
    with RESULTS.open("w") as file:
        for seed in map(int, sys.argv[1:] or ["0"]):
            for placement in ("pso", "random"):
                found = measure(placement, seed)
                print(json.dumps({"placement": placement, "seed": seed} | found), file=file, flush=True)
                total, late = sum(found["delays"]), np.mean(found["delays"][ROUNDS // 2 :])
                print(
                    f"{placement}, seed {seed}: {total:.1f} s in all, {late:.2f} s a round in the second half"
                )


if __name__ == "__main__":
    main()
