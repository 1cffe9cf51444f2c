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


def of_seed(results, codec, seed):
    """By label. Hosts differ in speed, so a run is only compared with those of its own seed."""
    return {
        name.removeprefix(f"{codec}-").rpartition("-")[0]: run
        for name, run in results.items()
        if (run["settings"]["codec"], run["settings"]["seed"]) == (codec, seed)
    }


def ceiling(runs, kind):
    """The median round of the fastest fixed tree. A tree of the given shape also counts as a free one."""
    prefix = "fixed-shaped" if kind == "shaped" else "fixed"
    fixed = [median(run["delays"]) for label, run in runs.items() if label.startswith(prefix)]
    return min(fixed, default=None)


def row(label, runs):
    run = runs[label]
    delays, best = run["delays"], ceiling(runs, "free" if label == "pso-free" else "shaped")
    return [
        label,
        str(run["settings"]["seed"]),
        f"{sum(delays):.0f}",
        f"{sum(delays) / (best * len(delays)):.2f}" if best else "",
        f"{settled_delay(delays):.2f}",
        str(settled_round(delays) or "never"),
        f"{run['accuracy']:.2%}",
        f"{1 - sum(runs['pso']['delays']) / sum(delays):.0%}" if "pso" in runs and "pso" not in label else "",
        f"{run['host']['load']:.1f} on {run['host']['cores']} cores",
    ]


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|")
    print()


def print_tables(results):
    header = ["seed", "total, s", "over ceiling", "settled delay, s", "settled at", "accuracy", "pso saves"]
    header.append("host's load")
    seeds = sorted({run["settings"]["seed"] for run in results.values()})
    for codec in ("json", "binary"):
        groups = [of_seed(results, codec, seed) for seed in seeds]
        rows = [row(label, runs) for runs in groups for label in COLOURS if label in runs]
        print_table([codec, *header], rows)
    fixed = [[name, f"{median(run['delays']):.2f}"] for name, run in results.items() if "-fixed-" in name]
    print_table(["tree", "median delay, s"], fixed)


def draw(results, path):
    runs = of_seed(results, "json", 0)
    figure = Figure(figsize=(11, 4), layout="constrained")
    each, so_far = figure.subplots(1, 2, width_ratios=(3, 2))
    for label, colour in COLOURS.items():
        if label in runs:
            delays = runs[label]["delays"]
            rounds = range(1, len(delays) + 1)
            each.plot(rounds, delays, label=label, color=colour)
            so_far.plot(rounds, list(accumulate(delays)), color=colour)
    for kind, label, dashes in (
        ("shaped", "ceiling, three slots", "--"),
        ("free", "ceiling, any shape", ":"),
    ):
        if best := ceiling(runs, kind):
            each.axhline(best, color="black", linestyle=dashes, linewidth=0.9, label=label)
    for axes, label in ((each, "delay of the round, s"), (so_far, "total delay, s")):
        axes.set(xlabel="round", ylabel=label, ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 5, 10]))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=7, frameon=False)
    figure.savefig(path, dpi=110)
