"""Prints the manual's tables of the paper's grids and draws their pictures, from the stored curves alone.

python -m benchmarks.tuning.paper.show
"""

import math
from pathlib import Path
from statistics import mean, median, stdev

import numpy as np
from matplotlib.figure import Figure

from benchmarks.tuning.paper.checks import SEEDS
from benchmarks.tuning.paper.replay import BOLD, Table, best_within
from benchmarks.tuning.paper.table import MAINTENANCE, TRAFFIC

IMAGES = Path(__file__).parents[3] / "docs" / "images"
COLOURS = {"PSO": "#0072b2", BOLD: "#cc79a7", "random": "#e69f00", "TPE": "#009e73"}
# Student's t at 97.5%, by the number of samples.
T = {3: 4.303, 5: 2.776}


def interval(values):
    return mean(values), T[len(values)] * stdev(values) / math.sqrt(len(values))


def rounds_to_reach(table, played):
    spent = np.cumsum([trial[1] for trial in played])
    return next((n for n, t in zip(spent, played, strict=True) if table.gap(t[3]) <= 1), math.inf)


def print_searches(table, searches):
    best = min(table.costs, key=table.costs.get)
    near = sum(table.gap(cost) <= 1 for cost in table.costs.values())
    print(f"\n{table.study.task}: {table.grid}\n{table.rounds} rounds, {table.cpu / 60:.1f} CPU minutes")
    print(
        f"best {best}: {abs(table.best):.4f}; {near} within 1%; median {median(table.costs.values()):.3f}\n"
    )
    print("| search | gap at 4% | seeds within 1% | gap at its end | rounds used | CPU used | rounds to 1% |")
    print("|---" * 7 + "|")
    for label, runs in searches.items():
        early = [table.gap(best_within(played, 0.04 * table.rounds, 1)) for played in runs]
        reach = median(rounds_to_reach(table, played) for played in runs)
        cells = [
            f"{median(early):.1f}%",
            f"{sum(gap <= 1 for gap in early)} of {len(runs)}",
            f"{median(table.gap(best_within(played, math.inf, 1)) for played in runs):.1f}%",
            f"{median(sum(trial[1] for trial in played) for played in runs) / table.rounds:.1%}",
            f"{median(sum(trial[2] for trial in played) for played in runs) / table.cpu:.1%}",
            f"{reach / table.rounds:.1%}" if reach < math.inf else "not reached",
        ]
        print("|", " | ".join([label, *cells]), "|")


def print_live(table):
    if live := table.study.rows("live"):
        keys = [table.key(row["config"]) for row in live]
        same = keys == [trial[0] for trial in table.search("pso", 0)]
        most = max(abs(row["score"] / table.costs[key] - 1) for key, row in zip(keys, live, strict=True))
        print(f"\nlive: {len(live)} trials, as in the replay: {same}; scores differ by at most {most:.4%}")


def draw_progress(axes, table, searches, column, whole, label):
    for name, colour in COLOURS.items():
        end = max(sum(trial[column] for trial in played) for played in searches[name])
        budgets = np.linspace(0, end, 300)
        costs = [[best_within(played, budget, column) for budget in budgets] for played in searches[name]]
        low, middle, high = np.abs(np.quantile(costs, [0.25, 0.5, 0.75], axis=0, method="nearest"))
        axes.step(100 * budgets / whole, middle, where="post", color=colour, label=name)
        axes.fill_between(100 * budgets / whole, low, high, step="post", color=colour, alpha=0.12, lw=0)
    best = abs(table.best)
    axes.axhline(best, color="black", lw=0.8, ls="--", label="the grid's best")
    limits = (0.995 * best, 1.15 * best) if table.best > 0 else (0.6 * best, 1.01 * best)
    axes.set(xlabel=f"{label}, % of the grid's", ylabel=f"best validation {table.objective.metric}")
    axes.set(ylim=limits, xlim=(0, None))


def draw_finalists(axes, table):
    metric, rows, labels = table.objective.metric, table.study.rows("finalists"), []
    print(f"\n| best five of | federated {metric} | centralised {metric} |\n|---|---|---|")
    for source, keys in table.finalists().items():
        cells = []
        for central, colour in ((False, "#0072b2"), (True, "#d55e00")):
            scores = [
                [r["test"][metric] for r in rows if (table.key(r["config"]), r["central"]) == (key, central)]
                for key in keys
            ]
            means, widths = zip(*map(interval, scores), strict=True)
            name = None if labels else "centralised" if central else "federated"
            places = len(labels) + np.arange(len(keys)) + 0.3 * central - 0.15
            axes.errorbar(means, places, xerr=widths, fmt="o", ms=4, color=colour, label=name)
            cells.append("{:.3f} ± {:.3f}".format(*interval(means)))
        labels += [f"{source}: {layers} x {neurons}, {epochs} epochs" for layers, neurons, epochs in keys]
        print("|", " | ".join([source, *cells]), "|")
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.set(xlabel=f"test {metric}, 95% interval over {len(SEEDS)} seeds")
    axes.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


if __name__ == "__main__":
    for study in (TRAFFIC, MAINTENANCE):
        table = Table(study)
        searches = table.searches()
        print_searches(table, searches)
        print_live(table)
        figure = Figure(figsize=(13, 4), layout="constrained")
        by_rounds, by_compute, finalists = figure.subplots(1, 3)
        draw_progress(by_rounds, table, searches, 1, table.rounds, "rounds")
        draw_progress(by_compute, table, searches, 2, table.cpu, "CPU time")
        figure.legend(
            *by_rounds.get_legend_handles_labels(), loc="outside lower left", ncols=5, frameon=False
        )
        draw_finalists(finalists, table)
        figure.savefig(IMAGES / f"tuning-{study.task}.png", dpi=100)
