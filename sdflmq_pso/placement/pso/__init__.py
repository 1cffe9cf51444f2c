"""The `pso` family: a swarm searches what has been learned of each client for the fastest tree."""

from sdflmq_pso.placement.pso.strategy import Pso
from sdflmq_pso.placement.pso.totals import PsoTotal

__all__ = ["Pso", "PsoTotal"]
