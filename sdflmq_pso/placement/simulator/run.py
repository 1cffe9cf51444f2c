"""Plays a scenario's rounds."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sdflmq_pso.placement.simulator.scenario import Scenario
from sdflmq_pso.placement.simulator.worlds import fastest_first
from sdflmq_pso.placement.strategy import Strategy
from sdflmq_pso.placement.tree import Tree


@dataclass(frozen=True)
class Round:
    tree: Tree
    delay: float
    yardstick: float
    """The delay of fastest-first placement with the same luck, or in the world of links their bound."""
    work: float
    """The processor seconds that the strategy took."""


def simulate(strategy: Strategy, scenario: Scenario, seed: int = 0) -> Iterator[Round]:
    """Play the rounds one by one. Regret is the sum of their delays over the sum of their yardsticks."""
    world, fleet, rng = scenario.world, scenario.fleet(seed), np.random.default_rng([seed, 2 << 32])
    download_rng = np.random.default_rng([seed, 3 << 32])
    joined = scenario.clients
    for number in range(scenario.rounds):
        if scenario.slowdown and number == scenario.rounds // 2:
            world.slow_the_fastest(fleet)
        if rng.random() < scenario.churn and len(fleet) > max(1, scenario.clients // 2):
            del fleet[list(fleet)[rng.integers(len(fleet))]]
        if rng.random() < scenario.churn and len(fleet) < 2 * scenario.clients:
            fleet[f"client-{joined:04}"] = scenario.device(rng, rng.random(), joined)
            joined += 1
        best = fastest_first(fleet, scenario.yardstick_shape.levels(len(fleet)))
        noise = rng.lognormal(0, scenario.noise, len(fleet)).tolist()
        scale = rng.lognormal(0, scenario.noise) * (3 if rng.random() < scenario.outliers else 1)
        downloads = {
            name: seconds * download_rng.lognormal(0, scenario.noise)
            for name, seconds in world.downloads(fleet).items()
        }
        sites = {name: device.site for name, device in fleet.items() if device.site}

        began = time.process_time()
        tree = strategy.ask(fleet, sites=sites, downloads=downloads)
        work = time.process_time() - began
        timings = world.play(tree, fleet, noise)
        notices, arrivals = (
            {name: end * scale for name, end in times.items()}
            for times in (timings.notices, timings.arrivals)
        )
        began = time.process_time()
        strategy.tell(tree, timings.delay * scale, notices, arrivals=arrivals, downloads=downloads)
        work += time.process_time() - began
        yardstick = world.bound(fleet) or world.play(best, fleet, noise).delay
        yield Round(tree, timings.delay * scale, yardstick * scale, work)
