"""Print regret.jsonl as the tables of docs/placement.md, and draw its curves.

python benchmarks/placement/tables.py
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from regret import ROUNDS, results

IMAGE = Path(__file__).parents[2] / "docs/images/placement-curves.png"
ORDER = ["pso", "sorted", "pso-total", "sorted-total", "flag-swap", "genetic", "tpe", "round-robin", "random"]


def regret(runs):
    values = [run["regret"] for run in runs]
    error = f" ± {np.std(values, ddof=1) / len(values) ** 0.5:.3f}" if len(values) > 1 else ""
    return f"{np.mean(values):.3f}{error} ({len(values)})"


def work(runs):
    return f"{np.mean([run['mean_ms'] for run in runs]):.1f} / {max(run['max_ms'] for run in runs)}"


def table(title, rows, cell):
    print(f"\n| {title} |", " | ".join(map(str, ROUNDS)), "|\n|---|---|---|---|---|")
    for label, fleets in rows.items():
        print(f"| {label} |", " | ".join(cell(fleets[n]) if n in fleets else "" for n in ROUNDS), "|")


def draw(rows):
    figure = Figure(figsize=(13, 3.8), layout="constrained")
    panels = figure.subplots(1, len(ROUNDS))
    for panel, (clients, rounds) in zip(panels, ROUNDS.items(), strict=True):
        for name, fleets in rows.items():
            if clients in fleets:
                curve = np.mean([run["curve"] for run in fleets[clients]], axis=0)
                middles = (np.arange(curve.size) + 0.5) * rounds / curve.size
                panel.plot(middles, curve, color=f"C{ORDER.index(name)}", label=name)
        panel.axhline(1, color="black", linestyle="--", linewidth=0.8)
        panel.set(title=f"{clients} clients", xlabel="round")
    figure.supylabel("delay / fastest-first")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=9, frameon=False)
    figure.savefig(IMAGE, dpi=80)


def main():
    worlds = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for run in sorted(results(), key=lambda run: (run["variant"], ORDER.index(run["strategy"]))):
        label = ", ".join(filter(None, (run["strategy"], run["variant"])))
        worlds[run["world"]][label][run["clients"]].append(run)
    for world in ("path", "levels", "edge", "stream"):
        table(world, worlds[world], regret)
    plain = {name: fleets for name, fleets in worlds["path"].items() if name in ORDER}
    table("ms a round, mean / worst", {"pso": plain["pso"], "pso-total": worlds["levels"]["pso-total"]}, work)
    draw(plain)


if __name__ == "__main__":
    main()
