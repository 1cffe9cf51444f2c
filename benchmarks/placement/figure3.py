"""Redraw figure 3 of the Flag-Swap paper, with the exact optimum drawn in.

python benchmarks/placement/figure3.py
"""

from itertools import permutations
from pathlib import Path

import numpy as np

from sdflmq_pso.placement import create_strategy
from sdflmq_pso.placement.simulator import WORLDS, Scenario, simulate
from sdflmq_pso.placement.simulator.worlds import MODEL

IMAGE = Path(__file__).parents[2] / "docs/images/placement-figure3.png"
ITERATIONS = 100


def exact_optimum(fleet, levels):
    """The least value of equation 7, where the slots of a level have equal loads and memory is no limit.

    A level costs what its slowest holder does, so the levels take the fastest clients in unbroken blocks,
    and only the order of the blocks is open.
    """
    speeds = sorted((device.speed for device in fleet.values()), reverse=True)
    below = [*levels[1:], len(fleet) - sum(levels)]
    blocks = [(size, MODEL * (1 + under / size)) for size, under in zip(levels, below, strict=True)]
    totals = []
    for order in permutations(blocks):
        slowest = np.cumsum([size for size, _ in order]) - 1
        totals.append(sum(work / speeds[i] for (_, work), i in zip(order, slowest, strict=True)))
    return float(min(totals))


def delays(placement, scenario, **options):
    """Each round's equation 7 over the least that it can be."""
    shape = scenario.yardstick_shape
    optimum = exact_optimum(scenario.fleet(0), shape.levels(scenario.clients))
    strategy = create_strategy(placement, shape, scenario.rounds, **options)
    return np.array([one.delay for one in simulate(strategy, scenario)]) / optimum


def main():
    from matplotlib.figure import Figure  # The tests import this module, and do not have matplotlib.

    figure = Figure(figsize=(12, 6.5), layout="constrained")
    panels = figure.subplots(2, 3, sharex=True, sharey=True)
    for row, particles in zip(panels, (5, 10), strict=True):
        for panel, clients in zip(row, (81, 406, 853), strict=True):
            scenario = Scenario(WORLDS["levels"], clients, ITERATIONS * particles, noise=0, outliers=0)
            each = delays("flag-swap", scenario, particles=particles).reshape(ITERATIONS, particles)
            panel.plot(each, color="0.8", linewidth=0.7)[0].set_label("each particle")
            panel.plot(each.max(axis=1), color="tab:red", label="worst")
            panel.plot(each.mean(axis=1), color="tab:orange", label="mean")
            panel.plot(each.min(axis=1), color="tab:green", label="best")
            panel.axhline(1, color="black", linestyle="--", label="exact optimum")
            panel.set_title(f"{clients} clients, {particles} particles")
            by_lot = delays("random", scenario).min()
            print(f"{panel.get_title()}: best {each.min():.2f}, best of as many random tries {by_lot:.2f}")
    figure.supxlabel("iteration")
    figure.supylabel("total processing delay / optimum")
    figure.legend(
        *panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False
    )
    figure.savefig(IMAGE, dpi=80)


if __name__ == "__main__":
    main()
