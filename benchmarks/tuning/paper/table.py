"""Trains every config of the two grids once, and keeps its learning curve. A second start goes on from there.

python -m benchmarks.tuning.paper.table DATA_FOLDER
"""

import json
import sys
import time
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from sdflmq_pso.tasks import ClientData, Shard, get_task

HERE = Path(__file__).parent
CLIENTS, ROUNDS = 5, 15


@dataclass(frozen=True)
class Study:
    task: str
    data: str
    params: dict
    grid: dict

    @property
    def objective(self):
        return get_task(self.task).objective

    def seats(self, root):
        if self.task == "maintenance":
            return [ClientData(f"plant-{i + 1}", root / self.data, Shard(i, CLIENTS)) for i in range(CLIENTS)]
        return get_task(self.task).seats(root / self.data, CLIENTS, self.params)

    def train(self, root, config, seed=0, central=False, **more):
        """Yield the trial after each round."""
        from benchmarks.tuning.paper.stacked import Trial

        task, seats = get_task(self.task), self.seats(root)
        params = task.params(self.params | config | {"holdout": True} | more)
        agreed = task.agree({seat.name: task.survey(seat, params) for seat in seats}, params)
        learners = [task.learner(seat, params, seed, agreed) for seat in seats]
        trial = Trial(learners, self.task == "maintenance", central)
        for round in range(1, ROUNDS + 1):
            trial.train(round)
            yield trial

    def rows(self, kind="table"):
        path = HERE / f"{self.task}-{kind}.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def add(self, row, kind="table"):
        with (HERE / f"{self.task}-{kind}.jsonl").open("a") as file:
            file.write(json.dumps(row, separators=(",", ":")) + "\n")


TRAFFIC = Study(
    "traffic",
    "traffic",
    {"windows": 256, "batch_size": 256, "lr": 0.015, "lr_decay": 0.3, "eval_examples": 256},
    {"layers": [1, 2, 3, 4, 5], "neurons": [1, 2, 3, 4, 6, 8, 12, 16, 32, 64], "epochs": list(range(1, 11))},
)
MAINTENANCE = Study(
    "maintenance",
    "maintenance-100",
    {"windows": 512, "batch_size": 128, "lr": 0.01, "lr_decay": 0.0, "eval_examples": 512},
    {"layers": [1, 2, 3], "neurons": [4, 8, 16, 32], "epochs": [1, 2, 3, 4]},
)


def fill(study, root, epochs):
    done, metric = [row["config"] for row in study.rows()], study.objective[0]
    for count, neurons, layers in product(epochs, study.grid["neurons"], study.grid["layers"]):
        config = {"layers": layers, "neurons": neurons, "epochs": count}
        if config not in done:
            began, curve = time.process_time(), []
            for trial in study.train(root, config):
                curve.append(round(trial.scores("validation")[metric], 5))
            study.add({"config": config, "curve": curve, "cpu": round(time.process_time() - began, 2)})


if __name__ == "__main__":
    root = Path(sys.argv[1])
    # Coarse to fine, so that an interrupted table is still a whole grid.
    fill(TRAFFIC, root, [1, 2, 4, 7])
    fill(MAINTENANCE, root, [1, 2, 4, 3])
    fill(TRAFFIC, root, [10, 3, 5, 8, 6, 9])
