"""The `pso` family: a swarm searches what has been learned of each client for the fastest tree."""

from sdflmq_pso.placement.pso.by_totals import PsoTotal
from sdflmq_pso.placement.pso.strategy import Pso

__all__ = ["Pso", "PsoTotal"]
