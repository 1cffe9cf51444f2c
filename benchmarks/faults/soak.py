"""The soak at any length and size, with its memory figures: `python -m benchmarks.faults.soak`."""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from tests.faults.rig import Rig
from tests.faults.soak import soak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--size", type=int, default=1_000_000, help="parameters in the model")
    parser.add_argument("--codec", default="binary")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
        rig.size = given.size
        kinds, memory = soak(
            rig, rounds=given.rounds, kills=given.rounds // 4, seed=given.seed, codec=given.codec
        )
    print(f"Every model is right, after {kinds.total()} kills, {kinds['sending']} of them in mid-transfer.\n")
    print("| process | early, MB | late, MB | highest, MB |\n|---|---|---|---|")
    for name, sizes in memory.items():
        figures = median(sizes[:5]), median(sizes[-5:]), max(sizes)
        print(f"| {name} | {' | '.join(f'{size / 1e6:.1f}' for size in figures)} |")


if __name__ == "__main__":
    main()
