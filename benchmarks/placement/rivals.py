"""What `pso` is compared with: its own beliefs without a swarm, a genetic algorithm, and TPE."""

from itertools import product

import numpy as np

from sdflmq_pso.placement import Shape, Strategy
from sdflmq_pso.placement.pso import Pso
from sdflmq_pso.placement.pso.search import _FAN_IN, _ROOTS, PLAIN_GENES, Search


class RegularShapes(Search):
    """Clients in order of cost, greedy trainers, and the best of all regular shapes and numbers of roots."""

    def __init__(self, context, costs, holders, levels):
        super().__init__(context, costs, holders, levels)
        clients = len(context.names)
        self.shapes = (
            [levels]
            if levels
            else sorted(
                {
                    Shape(depth, width).levels(clients, len(holders), roots)
                    for depth in range(1, 12)
                    for width in (1, 2, 3, 4, 5, 6, 8, 12, 20)
                    for roots in range(1, min(context.roots, clients // 2, 12) + 1)
                }
            )
        )
        self.plans = [[(clients, list(range(clients)))]] if context.roots == clients else []

    def run(self, cost, genes, delay):
        for levels in self.shapes:
            self.levels = levels
            self.plans.append(self.build(PLAIN_GENES))
        return min(self.plans, key=cost), genes


class Sorted(Pso):
    """`pso` without its swarm."""

    search = RegularShapes


class ProportionalFanIn(Search):
    """Clients in order of cost, each with children in proportion to its rate. Every fan-in is tried."""

    def run(self, cost, genes, delay):
        clients, roots, plans = len(self.context.names), self.context.roots, []
        for fan_in, used in product(range(1, clients), range(1, roots + 1)):
            genes = PLAIN_GENES.copy()
            genes[[_FAN_IN, _ROOTS]] = np.log(fan_in) / np.log(clients), np.log(used) / np.log(max(roots, 2))
            plans.append(self.build(genes))
        return min(plans, key=cost), genes


class Proportional(Pso):
    """A stronger sort, which has the swarm's way of building a tree."""

    search = ProportionalFanIn


class Genetic(Strategy):
    """PyGAD on random keys, one individual a round: ten of them, five parents, its default operators."""

    def __init__(self):
        self.population, self.delays = None, []

    def propose(self, context):
        if self.population is None:
            self.population = context.rng.random((10, len(context.names)))
        return context.fill(context.names[i] for i in self.population[len(self.delays)].argsort())

    def learn(self, outcome):
        import pygad

        self.delays.append(outcome.delay)
        if len(self.delays) < len(self.population):
            return
        # PyGAD has no ask and tell, so it breeds one generation from the delays measured so far.
        fitness = {
            keys.tobytes(): 1 / delay for keys, delay in zip(self.population, self.delays, strict=True)
        }
        search = pygad.GA(
            num_generations=1,
            num_parents_mating=5,
            fitness_func=lambda _search, keys, _index: fitness.get(np.asarray(keys, float).tobytes(), 0.0),
            initial_population=self.population,
            mutation_by_replacement=True,
            random_mutation_min_val=0.0,
            random_mutation_max_val=1.0,
            random_seed=int(outcome.rng.integers(2**31)),
            suppress_warnings=True,
        )
        search.run()
        self.population, self.delays = np.array(search.population, float), []


class Tpe(Strategy):
    """Optuna's TPE with its defaults: each slot is a choice among the clients, and a clash takes the next."""

    def __init__(self):
        self.study = None

    def propose(self, context):
        import optuna

        if self.study is None:
            optuna.logging.set_verbosity(optuna.logging.ERROR)
            sampler = optuna.samplers.TPESampler(seed=int(context.rng.integers(2**31)))
            self.study = optuna.create_study(sampler=sampler)
        self.trial, holders, count = self.study.ask(), [], len(context.names)
        for slot in range(sum(context.levels)):
            wanted = self.trial.suggest_categorical(f"slot {slot}", range(count))
            holders.append(next(i % count for i in range(wanted, wanted + count) if i % count not in holders))
        return context.fill(context.names[i] for i in holders)

    def learn(self, outcome):
        self.study.tell(self.trial, outcome.delay)


RIVALS = {"sorted": Sorted, "proportional": Proportional, "genetic": Genetic, "tpe": Tpe}
