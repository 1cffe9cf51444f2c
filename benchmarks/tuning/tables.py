"""Tables of learning curves, and the searches that are replayed on them."""

import json
import math
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.tuning.curves import DEVELOPMENT, FOLDER, HELD_OUT
from benchmarks.tuning.fedavg import ROUNDS

TRAFFIC_GRID = {
    "layers": [1, 2, 3, 4, 5],
    "neurons": [1, 2, 3, 4, 6, 8, 12, 16, 32, 64],
    "epochs": [*range(1, 11)],
}


@dataclass(frozen=True)
class Table:
    """`curves` and `cpu` have a row for each config of `grid`, the last axis changing fastest."""

    grid: dict
    curves: np.ndarray
    cpu: np.ndarray

    def row(self, config):
        places = [values.index(config[name]) for name, values in self.grid.items()]
        return int(np.ravel_multi_index(places, [len(values) for values in self.grid.values()]))

    @property
    def finals(self):
        return np.nan_to_num(self.curves[:, -1], nan=math.inf)

    def rank(self, row):
        """The percentage of configs that end better. A search without a winner ranks last."""
        return 100.0 if row is None else 100 * float(np.mean(self.finals < self.finals[row]))

    def gap(self, row):
        """How far from the best it ends, in percent of the best."""
        return 100 * float(self.finals[row] / self.finals.min() - 1)


@cache
def load(name):
    if name == "traffic-grid":
        lines = (Path(__file__).parent / "paper/traffic-table.jsonl").read_text().splitlines()
        found = {tuple(row["config"].values()): row for row in map(json.loads, lines)}
        rows = [found[key] for key in product(*TRAFFIC_GRID.values())]
        return Table(TRAFFIC_GRID, *(np.array([row[key] for row in rows]) for key in ("curve", "cpu")))
    with np.load(FOLDER / f"{name}.npz") as stored:
        return Table(
            (DEVELOPMENT | HELD_OUT)[name].grid, stored["curves"].astype(float), stored["cpu"].astype(float)
        )


def play(table, search):
    """The row of the winner of one of the product's searches."""
    while trial := search.ask():
        row = table.row(trial.config)
        seconds = table.cpu[row] * (trial.rounds - trial.trained) / ROUNDS
        search.tell(trial, table.curves[row, : trial.rounds], seconds)
    return table.row(search.best) if search.best else None


def play_optuna(pruner, table, budget, seed):
    """TPE with Optuna's defaults, on each ordered axis's index. Rounds that a config has had are free."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruners = {
        "none": optuna.pruners.NopPruner(),
        "hyperband": optuna.pruners.HyperbandPruner(min_resource=1, max_resource=ROUNDS),
        "median": optuna.pruners.MedianPruner(),
    }
    # Hyperband deals trials to its brackets by the study's name.
    sampler = optuna.samplers.TPESampler(seed=seed)
    study = optuna.create_study(study_name=f"seed-{seed}", sampler=sampler, pruner=pruners[pruner])
    trained = np.zeros(len(table.curves), int)
    while trained.sum() < budget and len(study.trials) < budget:
        trial = study.ask()
        row = table.row({name: _suggest(trial, name, values) for name, values in table.grid.items()})
        for round, cost in enumerate(table.curves[row], 1):
            if round > trained[row] and trained.sum() == budget:
                break
            trained[row] = max(trained[row], round)
            if math.isnan(cost):
                study.tell(trial, math.inf)
                break
            trial.report(cost, round)
            if round == ROUNDS:
                study.tell(trial, cost)
            elif trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
    return min(np.flatnonzero(trained == ROUNDS).tolist(), key=table.finals.__getitem__, default=None)


def _suggest(trial, name, values):
    if isinstance(values[0], str):
        return trial.suggest_categorical(name, values)
    return values[trial.suggest_int(name, 0, len(values) - 1)]
