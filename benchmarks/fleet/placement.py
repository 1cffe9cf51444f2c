"""What placement is worth on the default fleet: the experiment of the Flag-Swap paper's section IV-C.

    python benchmarks/fleet/placement.py [--data FASHION_MNIST] [PATTERN ...]

Each run is saved under results/ as it ends and is never repeated, so the script carries on after an
interruption. Patterns such as 'json-pso-*' choose runs. `--draw` only prints the table and draws the figure.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from fnmatch import fnmatch
from pathlib import Path

import psutil
from table import draw, print_tables

from sdflmq_pso.simulation.fleet import Deployment
from sdflmq_pso.simulation.fleet_file import load_fleet
from sdflmq_pso.simulation.fleet_host import connect, prepare_images

HERE = Path(__file__).parent
PROJECT = HERE.parents[1]
SEEDS = (6, 7, 8)
SHAPE = {"depth": 2, "width": 2}
TRAINING = {"steps": 3, "batch_size": 32}


def best_trees(fleet):
    """The trees of three slots that are worth trying for one who knows the limits."""
    large, medium, other, *small = sorted(fleet.clients, key=lambda name: -fleet.clients[name].cpus)

    def tree(root, first, second, share):
        trainers = dict.fromkeys(small[:share], first) | dict.fromkeys(small[share:], second)
        return {first: root, second: root} | trainers

    return {"large-root": tree(large, medium, other, 4), "medium-root": tree(medium, large, other, 5)}


def plan(fleet):
    """Every run's settings by name, those that matter most first."""
    runs = {}

    def add(label, placement, seed, rounds=50, **more):
        runs[f"json-{label}-{seed}"] = dict(
            codec="json", placement=placement, rounds=rounds, seed=seed, **more
        )

    for seed in SEEDS:
        add("pso", "pso", seed, **SHAPE)
        # The host's speed drifts, so each seed has its own best fixed tree.
        for label, tree in best_trees(fleet).items():
            add(f"fixed-{label}", "fixed", seed, rounds=16, tree=tree)
        add("pso-free", "pso", seed)
        add("random", "random", seed, **SHAPE)
    for seed in SEEDS:
        for placement in ("round-robin", "flag-swap"):
            add(placement, placement, seed, **SHAPE)
    return runs


def build(engine, fleet):
    """Build the images from the last commit, so that a result names the code it measured."""
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=PROJECT, text=True).strip()
    with tempfile.TemporaryDirectory() as clean:
        archive = subprocess.check_output(["git", "archive", commit], cwd=PROJECT)
        subprocess.run(["tar", "-x", "--no-same-permissions", "-C", clean], input=archive, check=True)
        # Compose builds with BuildKit, which is several times as fast as the builder that the SDK reaches.
        subprocess.run(
            ["docker", "compose", "--project-name", "benchmark", "build", "--quiet"], cwd=clean, check=True
        )
    return commit, prepare_images(engine, fleet, PROJECT, None, print, rebuild=False)


def measure(deployment, fleet, images, settings, data):
    settings = {**settings, "task": "mlp", "params": TRAINING, "evaluate_every": settings["rounds"]}
    started = time.monotonic()
    psutil.cpu_times_percent()
    with tempfile.TemporaryDirectory() as out:
        try:
            deployment.start(fleet, images, settings, Path(out), data)
            deployment.watch(print)
        finally:
            deployment.remove()
        rounds = [json.loads(line) for line in Path(out, "rounds.jsonl").read_text().splitlines()]
        summary = json.loads(Path(out, "summary.json").read_text())
    cpu = psutil.cpu_times_percent()
    return {
        "settings": settings,
        "data": data.name if data else "generated",
        "host": {"cores": os.cpu_count(), "idle": cpu.idle, "steal": cpu.steal, "load": os.getloadavg()[1]},
        "seconds": round(time.monotonic() - started),
        "accuracy": summary["metrics"]["accuracy"],
        "delays": [round(line["delay"], 3) for line in rounds],
        "contributors": [len(line["contributors"]) for line in rounds],
        "attempts": [line["attempts"] for line in rounds],
        # A round's tree is the number of each client's parent, in the fleet's order; 0 marks the root.
        "trees": [
            " ".join(str([None, *fleet.clients].index(line["parent"].get(name))) for name in fleet.clients)
            for line in rounds
        ],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument(
        "--data", type=Path, help="the Fashion-MNIST folder; without it clients generate data"
    )
    parser.add_argument("--results", type=Path, default=HERE / "results")
    parser.add_argument("--figure", type=Path, default=PROJECT / "docs" / "images" / "fleet-placement.png")
    parser.add_argument("--draw", action="store_true")
    arguments = parser.parse_args()

    fleet = load_fleet("default", PROJECT)
    runs = plan(fleet)
    arguments.results.mkdir(parents=True, exist_ok=True)
    files = {name: arguments.results / f"{name}.json" for name in runs}
    chosen = dict.fromkeys(name for pattern in arguments.patterns for name in runs if fnmatch(name, pattern))
    if not arguments.draw and (missing := [name for name in chosen if not files[name].exists()]):
        with connect() as engine:
            deployment = Deployment(engine, "benchmark")
            deployment.remove()
            commit, images = build(engine, fleet)
            for name in missing:
                print(f"== {name}")
                result = {"commit": commit, **measure(deployment, fleet, images, runs[name], arguments.data)}
                lines = ",\n".join(
                    f" {json.dumps(key)}: {json.dumps(value)}" for key, value in result.items()
                )
                files[name].with_suffix(".part").write_text(f"{{\n{lines}\n}}\n")
                files[name].with_suffix(".part").replace(files[name])

    results = {name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}
    if not results:
        parser.error(f"{arguments.results} holds none of the runs")
    print_tables(results)
    draw(results, arguments.figure)


if __name__ == "__main__":
    main()
