"""The placement benchmark's saved runs as Markdown tables and as the paper's figure 4."""

from collections import defaultdict
from itertools import accumulate
from statistics import mean, median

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


def by_label(results, codec):
    """The runs of one codec, with the seeds of one placement together."""
    groups = defaultdict(list)
    for name, run in results.items():
        if run["settings"]["codec"] == codec:
            groups[name.removeprefix(f"{codec}-").rpartition("-")[0]].append(run)
    return groups


def usual(runs):
    return median(delay for run in runs for delay in run["delays"])


def ceiling(groups, kind):
    """The median round of the fastest fixed tree. A tree of the given shape also counts as a free one."""
    prefix = "fixed-shaped" if kind == "shaped" else "fixed"
    return min(
        (usual(runs) for label, runs in groups.items() if label.startswith(prefix)),
        default=None,
    )


def total(runs):
    return mean(sum(run["delays"]) for run in runs)


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|")
    print()


def print_tables(results):
    for codec in ("json", "binary"):
        groups = by_label(results, codec)

        def row(label, groups=groups):
            runs = groups[label]
            best = ceiling(groups, "free" if label == "pso-free" else "shaped")
            return [
                label,
                ", ".join(f"{sum(run['delays']):.0f}" for run in runs),
                f"{total(runs) / (best * len(runs[0]['delays'])):.2f}" if best else "",
                ", ".join(f"{settled_delay(run['delays']):.2f}" for run in runs),
                ", ".join(str(settled_round(run["delays"]) or "never") for run in runs),
                ", ".join(f"{run['accuracy']:.2%}" for run in runs),
                f"{1 - total(groups['pso']) / total(runs):.0%}"
                if "pso" in groups and "pso" not in label
                else "",
            ]

        header = [
            codec,
            "total, s",
            "over ceiling",
            "settled delay, s",
            "settled at",
            "accuracy",
            "pso saves",
        ]
        print_table(header, [row(label) for label in COLOURS if label in groups])
    fixed = {label: runs for label, runs in by_label(results, "json").items() if label.startswith("fixed")}
    print_table(["tree", "median delay, s"], [[label, f"{usual(runs):.2f}"] for label, runs in fixed.items()])


def draw(results, path):
    groups = by_label(results, "json")
    figure = Figure(figsize=(11, 4), layout="constrained")
    each, so_far = figure.subplots(1, 2, width_ratios=(3, 2))
    for label, colour in COLOURS.items():
        for seed, run in enumerate(groups.get(label, [])):
            rounds = range(1, len(run["delays"]) + 1)
            style = {"color": colour, "alpha": 0.35 if seed else 1, "linewidth": 0.8 if seed else 1.6}
            each.plot(rounds, run["delays"], label=None if seed else label, **style)
            so_far.plot(rounds, list(accumulate(run["delays"])), **style)
    for kind, label, dashes in (
        ("shaped", "ceiling, three slots", "--"),
        ("free", "ceiling, any shape", ":"),
    ):
        if best := ceiling(groups, kind):
            each.axhline(best, color="black", linestyle=dashes, linewidth=0.9, label=label)
    for axes, label in ((each, "delay of the round, s"), (so_far, "total delay, s")):
        axes.set(xlabel="round", ylabel=label, ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 5, 10]))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=7, frameon=False)
    figure.savefig(path, dpi=110)
