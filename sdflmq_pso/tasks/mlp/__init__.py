"""The task `mlp`. Images and a perceptron."""

from sdflmq_pso.tasks.mlp.task import TASK

__all__ = ["TASK"]
