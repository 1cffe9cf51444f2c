"""Makes the tables of learning curves that searches are replayed on. A table that exists is left alone.

python -m benchmarks.tuning.curves DATA_FOLDER
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.tuning.fedavg import bundled, curve, fashion, maintenance, pump, traffic

FOLDER = Path(__file__).parent / "curves"


def rates(low, high, count):
    return [float(f"{rate:.2g}") for rate in np.geomspace(low, high, count)]


@dataclass(frozen=True)
class Recipe:
    data: Callable
    metric: str
    grid: dict
    fixed: dict = field(default_factory=dict)


WIDTHS, ACTIVATIONS = [4, 8, 16, 32, 64], ["relu", "tanh", "sigmoid"]

# The search was designed on these, and on no others.
DEVELOPMENT = {
    "fashion-smooth": Recipe(
        partial(fashion, clients=4, each=500, held=1000),
        "loss",
        {
            "lr": rates(0.003, 1, 6),
            "neurons": WIDTHS,
            "layers": [1, 2, 3],
            "steps": [1, 2, 4, 8],
            "activation": ACTIVATIONS,
        },
    ),
    "traffic-noisy": Recipe(
        partial(traffic, clients=12, each=300, held=600),
        "rmse",
        {
            "lr": rates(0.001, 0.3, 7),
            "neurons": [2, 8, 32, 64],
            "batch": [2, 8, 32],
            "steps": [1, 2, 4, 8],
            "solver": ["sgd", "momentum", "adam"],
        },
        {"sampled": 2},
    ),
    "maintenance-flat": Recipe(
        partial(maintenance, clients=4, each=500, held=1000),
        "f1",
        {
            "lr": rates(0.002, 0.2, 6),
            "neurons": WIDTHS,
            "layers": [1, 2, 3],
            "steps": [2, 4, 8],
            "lr_decay": [0, 0.1, 0.3, 1],
        },
        {"solver": "adam"},
    ),
    "fashion-misleading": Recipe(
        partial(fashion, clients=3, each=100, held=800, wrong=0.25),
        "loss",
        {
            "lr": rates(0.01, 0.5, 6),
            "neurons": [8, 16, 32, 64],
            "steps": [2, 4, 8, 12],
            "weight_decay": [0, 0.01, 0.05],
            "server_momentum": [0, 0.5, 0.8, 0.9],
        },
    ),
    "cancer-little": Recipe(
        partial(bundled, "breast_cancer", clients=3, each=24, held=490, wrong=0.15),
        "loss",
        {
            "lr": rates(0.001, 0.1, 8),
            "neurons": [8, 16, 32, 64],
            "layers": [1, 2],
            "steps": [2, 4, 8, 16],
            "activation": ACTIVATIONS,
        },
        {"kind": "wide", "solver": "adam"},
    ),
    "pump-little": Recipe(
        partial(pump, clients=3, each=30, held=400, wrong=0.15),
        "loss",
        {
            "lr": rates(0.01, 0.5, 7),
            "neurons": [8, 16, 32, 64],
            "layers": [1, 2, 3],
            "steps": [3, 6, 12, 20],
            "solver": ["sgd", "momentum"],
        },
    ),
    "diabetes-little": Recipe(
        partial(bundled, "diabetes", clients=3, each=30, held=350),
        "rmse",
        {
            "lr": rates(0.001, 0.3, 8),
            "neurons": WIDTHS,
            "layers": [1, 2],
            "steps": [1, 3, 8],
            "activation": ACTIVATIONS,
        },
        {"solver": "adam"},
    ),
    "pump-sampled": Recipe(
        partial(pump, clients=10, each=100, held=400, skew=0.6),
        "error",
        {
            "lr": rates(0.01, 2, 7),
            "neurons": [4, 12, 32],
            "batch": [4, 12, 32],
            "steps": [1, 2, 4, 8],
            "activation": ACTIVATIONS,
        },
        {"kind": "wide", "sampled": 4},
    ),
    "digits-kernel-sampled": Recipe(
        partial(bundled, "digits", clients=10, each=120, held=300, skew=0.85),
        "error",
        {
            "lr": rates(0.03, 10, 7),
            "neurons": [32, 64, 128],
            "width": [0.7, 1, 1.5, 2.5],
            "steps": [1, 3, 6],
            "server_momentum": [0, 0.5, 0.9],
        },
        {"kind": "kernel", "sampled": 5},
    ),
}
HELD_OUT = {
    "traffic-smooth": Recipe(
        partial(traffic, clients=4, each=1000, held=1200),
        "rmse",
        {
            "lr": rates(0.001, 0.2, 7),
            "neurons": [2, 4, 8, 16, 32],
            "layers": [1, 2, 3],
            "steps": [1, 3, 8],
            "activation": ACTIVATIONS,
        },
        {"batch": 48},
    ),
    "fashion-noisy": Recipe(
        partial(fashion, clients=16, each=200, held=400, skew=0.75),
        "error",
        {
            "lr": rates(0.01, 1, 6),
            "neurons": [8, 16, 32, 64],
            "batch": [4, 12, 32],
            "steps": [1, 2, 4, 8],
            "server_lr": [0.3, 0.6, 1, 1.6],
        },
        {"sampled": 3},
    ),
    "fashion-flat": Recipe(
        partial(fashion, clients=3, each=600, held=600, skew=0.2),
        "error",
        {
            "lr": rates(0.003, 0.3, 7),
            "neurons": [12, 24, 48, 64],
            "layers": [1, 2],
            "steps": [3, 6, 10],
            "solver": ["sgd", "momentum", "adam"],
            "activation": ["relu", "tanh"],
        },
    ),
    "maintenance-misleading": Recipe(
        partial(maintenance, clients=3, each=120, held=800, wrong=0.15),
        "loss",
        {
            "lr": rates(0.001, 0.1, 7),
            "neurons": [4, 12, 32, 64],
            "layers": [1, 2, 3],
            "steps": [1, 2, 5, 10],
            "lr_decay": [0, 0.2, 1],
        },
        {"solver": "adam"},
    ),
    "digits-little": Recipe(
        partial(bundled, "digits", clients=3, each=30, held=400, wrong=0.25),
        "loss",
        {
            "lr": rates(0.005, 0.5, 7),
            "neurons": [8, 16, 32, 64],
            "layers": [1, 2],
            "steps": [2, 4, 8, 16],
            "solver": ["sgd", "momentum", "adam"],
        },
        {"kind": "wide"},
    ),
    "diabetes-wide-little": Recipe(
        partial(bundled, "diabetes", clients=2, each=24, held=390),
        "rmse",
        {
            "lr": rates(0.001, 0.1, 7),
            "neurons": [8, 16, 32, 64],
            "layers": [1, 2],
            "steps": [2, 4, 8, 16],
            "solver": ["sgd", "momentum", "adam"],
        },
        {"kind": "wide"},
    ),
    "pump-kernel-little": Recipe(
        partial(pump, clients=3, each=24, held=400, wrong=0.2),
        "loss",
        {
            "lr": rates(0.003, 1, 8),
            "neurons": [16, 48, 128],
            "width": [0.7, 1, 2, 4],
            "steps": [1, 3, 8],
            "weight_decay": [0, 0.003, 0.03],
        },
        {"kind": "kernel", "solver": "adam"},
    ),
    "digits-sampled": Recipe(
        partial(bundled, "digits", clients=10, each=130, held=400, skew=0.8),
        "error",
        {
            "lr": rates(0.01, 2, 7),
            "neurons": [8, 16, 32, 64],
            "layers": [1, 2],
            "steps": [1, 2, 4, 8],
            "activation": ACTIVATIONS,
        },
        {"sampled": 5},
    ),
    "pump-kernel-sampled": Recipe(
        partial(pump, clients=12, each=80, held=400, skew=0.7),
        "error",
        {
            "lr": rates(0.01, 3, 7),
            "neurons": [16, 48, 128],
            "width": [0.7, 1, 2, 4],
            "steps": [1, 3, 6],
            "server_lr": [0.3, 1, 1.6],
        },
        {"kind": "kernel", "sampled": 4},
    ),
}


def make(name, recipe, root):
    data, curves, cpu = recipe.data(root), [], []
    # Every config has a seed of its own, so neighbours share no luck.
    for seed, values in enumerate(product(*recipe.grid.values())):
        began = time.process_time()
        curves.append(
            curve(data, recipe.metric, seed, **recipe.fixed, **dict(zip(recipe.grid, values, strict=True)))
        )
        cpu.append(time.process_time() - began)
    np.savez_compressed(FOLDER / f"{name}.npz", curves=curves, cpu=np.float32(cpu))
    print(f"{name}: {len(curves)} configs in {sum(cpu):.0f} CPU seconds", flush=True)


if __name__ == "__main__":
    for name, recipe in (DEVELOPMENT | HELD_OUT).items():
        if not (FOLDER / f"{name}.npz").exists():
            make(name, recipe, Path(sys.argv[1]))
