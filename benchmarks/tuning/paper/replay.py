"""Plays searches on a table of learning curves, so that twenty seeds cost no training."""

import math
from itertools import product

from sdflmq_pso.store.trials import Trial
from sdflmq_pso.tuning import create_search
from sdflmq_pso.tuning.scoring import Objective

SEEDS = range(20)
BOLD = "PSO, --stall 0 --velocity 0.5 --prune"


class Table:
    """A trial is (config, rounds, CPU seconds, cost). A pruned one's cost is infinite: it cannot win."""

    def __init__(self, study):
        self.study, self.objective = study, Objective(*study.objective)
        rows = {self.key(row["config"]): row for row in study.rows()}
        sizes = list(product(study.grid["layers"], study.grid["neurons"]))
        epochs = [e for e in study.grid["epochs"] if all((*size, e) in rows for size in sizes)]
        self.grid = study.grid | {"epochs": epochs}
        self.rows = {key: rows[key] for key in product(*self.grid.values())}
        self.costs = {key: self.objective.cost(row["curve"][-1]) for key, row in self.rows.items()}
        self.best = min(self.costs.values())
        self.rounds = sum(len(row["curve"]) for row in self.rows.values())
        self.cpu = sum(row["cpu"] for row in self.rows.values())

    def key(self, config):
        return tuple(config[name] for name in self.study.grid)

    def gap(self, cost):
        """How far from the grid's best, in percent of it."""
        return 100 * (cost - self.best) / abs(self.best)

    def search(self, name, seed, prune=False, **options):
        """The product's own search, and its own rule for pruning."""
        search, played, finished = create_search(name, self.grid, seed=seed, **options), [], []
        while candidate := search.ask():
            key = self.key(candidate.config)
            curve, cpu = self.rows[key]["curve"], self.rows[key]["cpu"]
            full = len(curve)
            stops = (
                n for n in range(1, full) if prune and self.objective.hopeless(curve[:n], full, finished)
            )
            rounds = next(stops, full)
            if rounds == full:
                blank = {"trial": 0, "config": {}, "score": None, "rounds": full, "first_round": 0}
                finished.append(Trial(**blank, status="finished", curve=curve))
            played.append((key, rounds, cpu * rounds / full, self.costs[key] if rounds == full else math.inf))
            search.tell(candidate, map(self.objective.cost, curve[:rounds]), pruned=True)
        return played

    def finalists(self):
        """The grid's best five, and those of the default swarm with the seed whose result is the median."""
        flights = sorted(
            (sorted((trial[0] for trial in self.search("pso", seed)), key=self.costs.get) for seed in SEEDS),
            key=lambda keys: self.costs[keys[0]],
        )
        return {"grid": sorted(self.costs, key=self.costs.get)[:5], "PSO": flights[len(flights) // 2][:5]}

    def tpe(self, seed, trials):
        """Optuna's defaults, on each parameter's index. As for the others, a repeat costs nothing."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study, played = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed)), {}
        for _ in range(3 * trials):
            trial = study.ask()
            key = tuple(own[trial.suggest_int(name, 0, len(own) - 1)] for name, own in self.grid.items())
            study.tell(trial, self.costs[key])
            played[key] = (key, len(self.rows[key]["curve"]), self.rows[key]["cpu"], self.costs[key])
            if len(played) == trials:
                break
        return list(played.values())

    def searches(self):
        """By label, each seed's trials."""
        most = min(50, len(self.rows))
        ways = {
            "PSO": lambda seed: self.search("pso", seed),
            "PSO, --stall 0": lambda seed: self.search("pso", seed, stall=0),
            "PSO, --stall 0 --velocity 0.5": lambda seed: self.search("pso", seed, stall=0, velocity=0.5),
            BOLD: lambda seed: self.search("pso", seed, prune=True, stall=0, velocity=0.5),
            "random": lambda seed: self.search("random", seed, trials=most),
            "random, --prune": lambda seed: self.search("random", seed, prune=True, trials=most),
            "TPE": lambda seed: self.tpe(seed, most),
        }
        return {label: [way(seed) for seed in SEEDS] for label, way in ways.items()}


def best_within(played, budget, column):
    """The lowest cost among the trials that end within a budget of rounds (column 1) or CPU (column 2)."""
    best, spent = math.inf, 0
    for trial in played:
        spent += trial[column]
        if spent > budget + 1e-9:
            break
        best = min(best, trial[3])
    return best
