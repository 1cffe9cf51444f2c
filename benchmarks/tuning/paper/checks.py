"""What follows the tables: the best five configs on test data, and one search over a real broker.

python -m benchmarks.tuning.paper.checks DATA_FOLDER
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

from benchmarks.tuning.paper.replay import Table
from benchmarks.tuning.paper.table import CLIENTS, MAINTENANCE, ROUNDS, TRAFFIC
from sdflmq_pso.api.functions import tune

# The table has seed 0, and a config that was chosen on it would look too good there.
SEEDS = (1, 2, 3)
TEST_WINDOWS = 2048


def retrain(study, root):
    finalists, done = Table(study).finalists(), study.rows("finalists")
    keys = dict.fromkeys(key for five in finalists.values() for key in five)
    for seed, key, central in product(SEEDS, keys, (False, True)):
        row = {"config": dict(zip(study.grid, key, strict=True)), "central": central, "seed": seed}
        if not any(row.items() <= old.items() for old in done):
            *_, trial = study.train(root, row["config"], seed, central, eval_examples=TEST_WINDOWS)
            test = {name: round(x, 5) for name, x in trial.scores("test").items() if isinstance(x, float)}
            study.add(row | {"test": test}, "finalists")


def live(study, root):
    if study.rows("live"):
        return
    with tempfile.TemporaryDirectory() as out:
        settings = {"data": root / study.data, "clients": CLIENTS, "rounds": ROUNDS, "params": study.params}
        for trial in tune(study.task, search="pso", space=Table(study).grid, out=out, **settings).trials:
            study.add(trial.model_dump(include={"config", "score"}), "live")


if __name__ == "__main__":
    root = Path(sys.argv[1])
    live(TRAFFIC, root)
    retrain(TRAFFIC, root)
    retrain(MAINTENANCE, root)
