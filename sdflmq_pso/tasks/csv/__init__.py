"""The task `csv`. Users' own tables."""

from sdflmq_pso.tasks.csv.task import TASK

__all__ = ["TASK"]
