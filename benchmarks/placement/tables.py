"""Print regret.jsonl as the tables of docs/reference/figures/placement.md, and draw its curves.

python benchmarks/placement/tables.py
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from regret import ROUNDS, results

IMAGE = Path(__file__).parents[2] / "docs/images/placement-curves.png"
ORDER = ["pso", "sorted", "proportional", "pso-total", "flag-swap", "genetic", "tpe", "round-robin", "random"]
PAPER = (10, 81, 406, 853)


def mean(runs, key="regret"):
    values = [run[key] for run in runs]
    error = f" ± {np.std(values, ddof=1) / len(values) ** 0.5:.3f}" if len(values) > 1 else ""
    return f"{np.mean(values):.3f}{error} ({len(values)})"


def work(runs):
    return f"{np.mean([run['mean_ms'] for run in runs]):.1f} / {max(run['max_ms'] for run in runs)}"


def table(title, rows, cell):
    sizes = sorted({clients for fleets in rows.values() for clients in fleets})
    print(f"\n| {title} |", " | ".join(map(str, sizes)), "|\n|---|" + "---|" * len(sizes))
    for label, fleets in rows.items():
        print(f"| {label} |", " | ".join(cell(fleets[n]) if n in fleets else "" for n in sizes), "|")


def slowdowns():
    curves = defaultdict(list)
    for run in results():
        if "after_slowdown" in run:
            curves[f"{run['world']}, {run['clients']} clients"].append(run["after_slowdown"])
    print("\n| round after the slowdown | 1 | 2 | 3 | 4 | 5 | 6 to 12 |\n|---|" + "---|" * 6)
    for label, runs in curves.items():
        curve = np.mean(runs, axis=0)
        print(f"| {label} ({len(runs)}) |", *(f"{value:.2f} |" for value in (*curve[:5], curve[5:].mean())))


def draw(rows):
    figure = Figure(figsize=(13, 3.8), layout="constrained")
    panels = figure.subplots(1, len(PAPER))
    for panel, clients in zip(panels, PAPER, strict=True):
        for name, fleets in rows.items():
            if clients in fleets:
                curve = np.mean([run["curve"] for run in fleets[clients]], axis=0)
                middles = (np.arange(curve.size) + 0.5) * ROUNDS[clients] / curve.size
                panel.plot(middles, curve, color=f"C{ORDER.index(name)}", label=name)
        panel.axhline(1, color="black", linestyle="--", linewidth=0.8)
        panel.set(title=f"{clients} clients", xlabel="round")
    figure.supylabel("delay / fastest-first")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=9, frameon=False)
    figure.savefig(IMAGE, dpi=80)


def main():
    worlds = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    steady = [run for run in results() if "after_slowdown" not in run]
    for run in sorted(steady, key=lambda run: (run["variant"], ORDER.index(run["strategy"]))):
        label = ", ".join(filter(None, (run["strategy"], run["variant"])))
        worlds[run["world"]][label][run["clients"]].append(run)
    for world in ("path", "levels", "edge", "stream"):
        table(world, worlds[world], mean)
    table("links, from round 10", worlds["links"], lambda runs: mean(runs, "from_round_10"))
    slowdowns()
    plain = {name: fleets for name, fleets in worlds["path"].items() if name in ORDER}
    table("ms a round, mean / worst", {"pso": plain["pso"], "pso-total": worlds["levels"]["pso-total"]}, work)
    draw(plain)


if __name__ == "__main__":
    main()
