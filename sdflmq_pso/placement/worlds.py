"""The simulator's worlds, under the path by which users' programs import them."""

from sdflmq_pso.placement.simulator import WORLDS
from sdflmq_pso.placement.simulator.worlds import (
    MODEL,
    Edge,
    Fleet,
    Levels,
    Machine,
    Path,
    Stream,
    World,
    exact_optimum,
    fastest_first,
)

__all__ = [
    "MODEL",
    "WORLDS",
    "Edge",
    "Fleet",
    "Levels",
    "Machine",
    "Path",
    "Stream",
    "World",
    "exact_optimum",
    "fastest_first",
]
