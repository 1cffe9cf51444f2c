"""The placement benchmark's saved runs as Markdown tables and as the paper's figure 4."""

from itertools import accumulate
from statistics import median

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

COLOURS = {
    "random": "#999999",
    "round-robin": "#e69f00",
    "flag-swap": "#009e73",
    "pso": "#0072b2",
    "pso-free": "#cc79a7",
}


def settled_delay(delays):
    return median(delays[-10:])


def settled_round(delays):
    """The first round within 15% of the settled delay from which every median of five rounds is so too."""

    def near(delay):
        return abs(delay / settled_delay(delays) - 1) <= 0.15

    steady = [near(median(delays[start : start + 5])) for start in range(len(delays) - 4)]
    return next((at + 1 for at in range(len(delays) - 9) if near(delays[at]) and all(steady[at:])), None)


def of_seed(results, seed):
    """By label. Hosts differ in speed, so a run is only compared with those of its own seed."""
    return {
        name.removeprefix("json-").rpartition("-")[0]: run
        for name, run in results.items()
        if run["settings"]["seed"] == seed
    }


def best_fixed(runs):
    """The median round of the fastest fixed tree."""
    return min((median(run["delays"]) for label, run in runs.items() if "fixed" in label), default=None)


def row(label, runs):
    run, best = runs[label], best_fixed(runs)
    delays = run["delays"]
    return [
        label,
        str(run["settings"]["seed"]),
        f"{sum(delays):.0f}",
        f"{1 - sum(delays) / sum(runs['random']['delays']):.0%}" if "random" in runs else "",
        f"{sum(delays) / (best * len(delays)):.2f}" if best else "",
        f"{settled_delay(delays):.2f}",
        str(settled_round(delays) or "never"),
        f"{run['accuracy']:.2%}",
        f"{run['host']['load']:.1f} on {run['host']['cores']} cores",
    ]


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|")
    print()


def print_tables(results):
    header = ["placement", "seed", "total, s", "under random", "over the best fixed tree"]
    header += ["settled delay, s", "settled at", "accuracy", "host's load"]
    groups = [
        of_seed(results, seed) for seed in sorted({run["settings"]["seed"] for run in results.values()})
    ]
    print_table(header, [row(label, runs) for runs in groups for label in COLOURS if label in runs])
    fixed = [[name, f"{median(run['delays']):.2f}"] for name, run in results.items() if "-fixed-" in name]
    print_table(["tree", "median delay, s"], fixed)


def draw(results, path):
    runs = of_seed(results, min(run["settings"]["seed"] for run in results.values()))
    figure = Figure(figsize=(11, 4), layout="constrained")
    each, so_far = figure.subplots(1, 2, width_ratios=(3, 2))
    for label, colour in COLOURS.items():
        if label in runs:
            delays = runs[label]["delays"]
            rounds = range(1, len(delays) + 1)
            each.plot(rounds, delays, label=label, color=colour)
            so_far.plot(rounds, list(accumulate(delays)), color=colour)
    if best := best_fixed(runs):
        each.axhline(
            best, color="black", linestyle="--", linewidth=0.9, label="best fixed tree of three slots"
        )
    for axes, label in ((each, "delay of the round, s"), (so_far, "total delay, s")):
        axes.set(xlabel="round", ylabel=label, ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 5, 10]))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=7, frameon=False)
    figure.savefig(path, dpi=110)
