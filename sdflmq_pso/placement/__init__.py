"""Trees, the strategies that choose them, and the simulator that they are judged in."""

from sdflmq_pso.placement.registry import create_strategy, strategy_names
from sdflmq_pso.placement.strategy import Context, Outcome, Strategy
from sdflmq_pso.placement.tree import Shape, Tree

__all__ = ["Context", "Outcome", "Shape", "Strategy", "Tree", "create_strategy", "strategy_names"]
